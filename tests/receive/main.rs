//! The receiving side of the inbox: from a request to its answer and what is stored.

#[path = "../support/http.rs"]
mod http_server;
#[allow(dead_code, reason = "only the vectors are needed here")]
#[path = "../verify/support.rs"]
mod recorded;

mod bodies;
mod frameworks;
mod log;
mod order;
mod set_up;
mod storing;
mod support;
mod tenants;
mod vectors;
