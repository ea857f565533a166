//! Listens to the handlers of all servers, and so remembers what no crash can take back.

use std::collections::{HashMap, HashSet};
use std::io::{BufRead, BufReader, PipeWriter};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::SystemTime;

use super::payment::Report;

#[derive(Default)]
pub struct Witness(Mutex<Seen>);

#[derive(Default)]
pub struct Seen {
    /// What each payment's transaction returned.
    pub stamps: HashMap<i64, i64>,
    pub receipt_keys: HashMap<i64, String>,
    pub handled: HashSet<i64>,
    /// The processes that have finished a handler since this was last cleared.
    pub working: HashSet<u32>,
    pub broken_promises: Vec<String>,
    receipts_recorded: HashMap<i64, SystemTime>,
}

impl Witness {
    /// The thread ends when every copy of the pipe is closed.
    pub fn listen() -> (Arc<Self>, PipeWriter, JoinHandle<()>) {
        let (reader, writer) = std::io::pipe().unwrap();
        let witness = Arc::new(Self::default());
        let listener = witness.clone();
        let thread = std::thread::spawn(move || {
            for line in BufReader::new(reader).lines() {
                let report = serde_json::from_str(&line.unwrap()).unwrap();
                listener.seen().note(report);
            }
        });
        (witness, writer, thread)
    }

    pub fn seen(&self) -> MutexGuard<'_, Seen> {
        self.0.lock().unwrap()
    }

    pub fn handled(&self) -> usize {
        self.seen().handled.len()
    }
}

impl Seen {
    fn note(&mut self, report: Report) {
        let mut broken = |number, what| self.broken_promises.push(format!("{number}: {what}"));
        match report {
            Report::Booked { number, stamp } => {
                if *self.stamps.entry(number).or_insert(stamp) != stamp {
                    broken(number, "a transaction that had committed ran again");
                }
            }
            Report::ReceiptSent { number, key, asked_at } => {
                // A worker that was frozen inside the step may still finish it, under its key.
                if self.receipts_recorded.get(&number).is_some_and(|&at| at < asked_at) {
                    broken(number, "a step that was recorded ran again");
                }
                if *self.receipt_keys.entry(number).or_insert_with(|| key.clone()) != key {
                    broken(number, "a step ran again under another idempotency key");
                }
            }
            Report::ReceiptRecorded { number, at } => {
                self.receipts_recorded.entry(number).or_insert(at);
            }
            Report::Handled { number, process } => {
                self.handled.insert(number);
                self.working.insert(process);
            }
        }
    }
}
