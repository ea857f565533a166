//! Redis servers for tests: the shared one, and private ones to stop, restart and misconfigure.

#![allow(dead_code, reason = "each test binary uses its own part")]

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

const ADVICE: &str = "run the tests with `tests/run`, or put `tests/services` before the command";

/// The URL of the server that all tests share. Use keys of your own, and never flush it.
pub fn url() -> String {
    std::env::var("ONCEBOX_TEST_REDIS")
        .unwrap_or_else(|_| panic!("ONCEBOX_TEST_REDIS is not set: {ADVICE}"))
}

/// A `redis-server` of the test's own, killed on drop.
pub struct Server {
    dir: TempDir,
    port: u16,
    options: Vec<String>,
    process: Option<Child>,
}

impl Server {
    /// Starts a server fit for dedup records, except as `options` say: `["--appendonly", "no"]`.
    pub async fn start(options: &[&str]) -> Self {
        let mut server = Self {
            dir: TempDir::new().unwrap(),
            port: 0,
            options: options.iter().map(ToString::to_string).collect(),
            process: None,
        };
        for _ in 0..10 {
            // Low enough that neither this port nor the cluster bus, 10,000 above it, is one that
            // the kernel would give to a client while the server is stopped.
            server.port = rand::random_range(10_000..20_000);
            if server.launch().await {
                return server;
            }
        }
        panic!("redis-server did not start:\n{}", server.log());
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Kills the server, which gets no chance to save anything.
    pub fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    /// Kills the server if it is running, and starts it on the same port and files.
    pub async fn restart(&mut self) {
        self.stop();
        assert!(self.launch().await, "redis-server did not restart:\n{}", self.log());
    }

    /// `false` if the server exits, as it does when the port is taken.
    async fn launch(&mut self) -> bool {
        let process = Command::new("redis-server")
            .args(["--bind", "127.0.0.1", "--port", &self.port.to_string(), "--save", ""])
            .args(["--appendonly", "yes", "--appendfsync", "always"])
            .args(&self.options)
            .current_dir(&self.dir)
            .stdin(Stdio::null())
            .stdout(File::create(self.dir.path().join("log")).unwrap())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run redis-server ({error}): {ADVICE}"));
        self.process = Some(process);

        let deadline = Instant::now() + Duration::from_secs(60);
        while !self.log().contains("Ready to accept connections") {
            if self.process.take_if(|process| process.try_wait().unwrap().is_some()).is_some() {
                return false;
            }
            assert!(Instant::now() < deadline, "redis-server is not ready:\n{}", self.log());
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        true
    }

    fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}
