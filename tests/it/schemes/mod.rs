//! Congestion controllers, recoveries and load balancers: what each does, and that all go together.

mod balancers;
mod combinations;
mod controllers;
mod plugins;
mod recovery;
