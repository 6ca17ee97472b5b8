//! The console, in real Chromium and over plain HTTP.
#![cfg(test)]

mod audit;
mod browser;
mod cards;
mod identity_provider;
mod inbox;
mod intent;
mod kinds;
mod nodes;
mod pages;
mod previews;
mod providers;
mod reload;
mod safety;
mod sign_in;
mod undo;
mod visitor;
mod webhooks;
