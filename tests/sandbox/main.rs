//! The sandbox through the real server: hosts that resist it, runaway commands, real work, and what is left behind.
#![cfg(test)]

mod command_line;
mod filesystem;
mod hosts;
mod load;
mod real_work;
