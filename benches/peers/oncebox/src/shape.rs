//! Traffic other than the plain kind, on which the peers are measured.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use harness::Message;
use oncebox::{Delivery, Event, Order};

pub const SOURCE: &str = "stripe";
/// How many earlier ids a duplicate is drawn from.
const REMEMBERED: usize = 4096;

#[derive(Clone, Copy, clap::Args)]
pub struct Shape {
    /// The share of deliveries that repeat an earlier one
    #[arg(long, global = true, default_value_t = 0.0)]
    pub duplicates: f64,
    /// Events in each delivery, which share its body
    #[arg(long, global = true, default_value_t = 1)]
    pub batch: usize,
    /// Ordering keys to spread the events over
    #[arg(long, global = true, default_value_t = 0)]
    pub order_keys: u32,
    /// Tenants to spread the events over
    #[arg(long, global = true, default_value_t = 0)]
    pub tenants: u32,
    /// What the handler does
    #[arg(long, global = true, default_value = "nothing")]
    pub handler: Work,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Work {
    Nothing,
    /// Waits 10 ms, as for another service
    Wait,
    /// Takes one step with `ctx.once`
    Once,
    /// Inserts a row in a named transaction
    Transaction,
}

/// Turns messages into deliveries of one shape.
pub struct Traffic {
    pub shape: Shape,
    earlier: Mutex<Vec<String>>,
    version: AtomicI64,
}

impl Traffic {
    pub fn new(shape: Shape) -> Self {
        Self { shape, earlier: Mutex::default(), version: AtomicI64::default() }
    }

    pub fn delivery(&self, Message { id, body }: Message) -> Vec<Event> {
        let (id, batch) = (self.repeat_or(id), self.shape.batch);
        let item_bytes = body.len() / batch.max(1);
        let delivery = Arc::new(Delivery::new(body));
        if batch == 1 {
            return vec![self.event(id, delivery)];
        }
        let item = |index| {
            let mut event = self.event(format!("{id}-{index}"), delivery.clone());
            event.span = Some(index * item_bytes..(index + 1) * item_bytes);
            event
        };
        (0..batch).map(item).collect()
    }

    fn event(&self, id: String, delivery: Arc<Delivery>) -> Event {
        let one_of = |prefix, many: u32| {
            (many > 0).then(|| format!("{prefix}_{}", rand::random_range(..many)).into())
        };
        let mut event = Event::new(SOURCE, delivery);
        event.id = Some(id.into());
        event.kind = Some("invoice.paid".into());
        event.tenant = one_of("acct", self.shape.tenants);
        event.order = one_of("sub", self.shape.order_keys)
            .map(|key| Order { key, version: Some(self.version.fetch_add(1, Relaxed)) });
        event
    }

    fn repeat_or(&self, id: String) -> String {
        if self.shape.duplicates == 0.0 {
            return id;
        }
        let mut earlier = self.earlier.lock().unwrap();
        if !earlier.is_empty() && rand::random_bool(self.shape.duplicates) {
            return earlier[rand::random_range(..earlier.len())].clone();
        }
        if earlier.len() == REMEMBERED {
            earlier.swap_remove(rand::random_range(..REMEMBERED));
        }
        earlier.push(id.clone());
        id
    }
}
