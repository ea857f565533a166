use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hdrhistogram::Histogram;

/// Named figures, shown as `name=value` pairs.
#[derive(Default)]
pub struct Report(Vec<(&'static str, f64)>);

/// A tally of durations, in constant memory. Clones share it.
#[derive(Clone)]
pub struct Latencies(Arc<Mutex<Histogram<u64>>>);

impl Report {
    /// Starts with `rate`, in events a second.
    pub fn rate(events: u64, took: Duration) -> Self {
        Self::default().with("rate", events as f64 / took.as_secs_f64())
    }

    pub fn with(mut self, name: &'static str, value: f64) -> Self {
        self.0.push((name, value));
        self
    }

    pub fn with_latencies(self, latencies: &Latencies) -> Self {
        self.with("p50_ms", latencies.millis(0.5)).with("p99_ms", latencies.millis(0.99))
    }

    pub fn get(&self, name: &str) -> f64 {
        self.0.iter().find(|figure| figure.0 == name).map_or(f64::NAN, |figure| figure.1)
    }

    /// The load generator's few MiB are part of it. Only Linux tells.
    pub(crate) fn with_peak_memory(self) -> Self {
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        let kib = peak.and_then(|peak| peak.trim_end_matches("kB").trim().parse().ok());
        self.with("peak_mib", kib.unwrap_or(f64::NAN) / 1024.0)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pair = |&(name, value): &(&str, f64)| {
            let decimals = if value >= 100.0 || value.fract() == 0.0 { 0 } else { 3 };
            format!("{name}={value:.decimals$}")
        };
        f.write_str(&self.0.iter().map(pair).collect::<Vec<_>>().join(" "))
    }
}

impl Latencies {
    pub fn record(&self, latency: Duration) {
        self.0.lock().unwrap().saturating_record(latency.as_micros().max(1) as u64);
    }

    pub fn millis(&self, quantile: f64) -> f64 {
        self.0.lock().unwrap().value_at_quantile(quantile) as f64 / 1000.0
    }
}

impl Default for Latencies {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Histogram::new_with_max(3_600_000_000, 3).unwrap())))
    }
}
