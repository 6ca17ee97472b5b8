//! The console, in real Chromium and over plain HTTP.
#![cfg(test)]

mod actions;
mod audit;
mod browser;
mod cards;
mod figures;
#[expect(dead_code, reason = "only its forge is used here")]
#[path = "../network/mocks.rs"]
mod hosts;
mod identity_provider;
mod images;
mod inbox;
mod intent;
mod kinds;
mod nodes;
mod pages;
mod previews;
mod providers;
mod pushes;
mod reading;
mod reload;
mod rules;
mod safety;
mod sign_in;
mod snapshots;
mod timeline;
mod undo;
mod visitor;
mod webhooks;
mod why;
