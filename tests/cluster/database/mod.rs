//! The databases that operators have, and their bad days.

mod cuts;
mod failover;
mod kinds;
mod open_transactions;
mod operations;
mod proxy;
mod stops;
