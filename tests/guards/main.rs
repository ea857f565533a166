//! The guards for one's own API, and the Redis back end that lets processes share them.

#![cfg(all(feature = "redis", feature = "axum", feature = "actix"))]

#[path = "../support/redis.rs"]
mod redis_server;

mod limit;
mod limit_http;
mod limit_redis;
mod limit_windows;
mod pace;
mod redis_cluster;
mod redis_dedup;
