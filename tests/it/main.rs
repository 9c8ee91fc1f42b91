//! Tests of the command and the library as users meet them.

mod capture;
mod diagnosis;
mod dialects;
mod docs;
mod doctor;
mod editors;
mod ethernet;
mod fabric;
mod flow_engine;
#[cfg(all(debug_assertions, target_os = "linux"))]
mod fuzzing;
mod layers;
mod link;
mod report;
mod robustness;
mod run;
mod schemes;
mod stability;
mod support;
mod sweep;
mod ultra_ethernet;
mod verbs;
mod workloads;
