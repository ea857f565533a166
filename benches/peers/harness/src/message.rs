use std::sync::Arc;

use rand::distr::{Alphanumeric, SampleString};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const OPENING: &str = r#"{"id":""#;
const ID_BYTES: usize = "evt_".len() + 24;

/// One event. Peers carry the body as a JSON string, which keeps its bytes and spares them parsing.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Message {
    pub id: String,
    pub body: String,
}

/// Makes events like Stripe's, with random ids. Cheap to clone.
///
/// The bodies mix repeated names with random values, so they compress as real ones do. They are
/// made beforehand, since the senders share their cores with the contestant.
#[derive(Clone)]
pub struct Messages {
    after_id: Arc<[String]>,
}

impl Messages {
    pub fn new(body_bytes: usize) -> Self {
        let mut rng = StdRng::seed_from_u64(1);
        let variety = ((2 << 20) / body_bytes.max(1)).clamp(2, 1024);
        let bytes = body_bytes.saturating_sub(OPENING.len() + ID_BYTES);
        Self { after_id: (0..variety).map(|_| invoice(&mut rng, bytes)).collect() }
    }

    pub fn make(&self) -> Message {
        let mut rng = rand::rng();
        let mut id = String::with_capacity(ID_BYTES);
        id.push_str("evt_");
        Alphanumeric.append_string(&mut rng, &mut id, ID_BYTES - "evt_".len());
        let rest = &self.after_id[rng.random_range(..self.after_id.len())];
        Message { body: [OPENING, &id, rest].concat(), id }
    }
}

/// All of an event that follows its id, in `bytes` bytes if it can be as short.
fn invoice(rng: &mut StdRng, bytes: usize) -> String {
    const CLOSING: &str = r#""}}}"#;
    const MEMO: &str = r#"],"memo":""#;
    let token = |rng: &mut StdRng, length| Alphanumeric.sample_string(rng, length);
    let created = rng.random_range(1_790_000_000..1_800_000_000_u64);
    let mut json = format!(
        r#"","object":"event","type":"invoice.paid","created":{created},"data":{{"object":{{"customer":"cus_{}","lines":["#,
        token(rng, 14),
    );
    let details = format!(
        r#"{{"id":"in_{}","object":"invoice","account_country":"US","amount_due":{},"attempt_count":1,"auto_advance":false,"billing_reason":"subscription_cycle","collection_method":"charge_automatically","customer_email":"{}@example.com","default_payment_method":null,"hosted_invoice_url":"https://invoice.example.com/i/acct_{}/live_{}","livemode":true,"payment_intent":"pi_{}","status":"paid","status_transitions":{{"finalized_at":{created},"voided_at":null}}}}"#,
        token(rng, 24),
        rng.random_range(100..500_000),
        token(rng, 10),
        token(rng, 16),
        token(rng, 96),
        token(rng, 24),
    );
    let line = || {
        format!(
            r#",{{"id":"il_{}","object":"line_item","amount":{},"currency":"usd","description":"{} seats on the monthly plan","period":{{"start":{},"end":{created}}},"price":"price_{}","proration":false,"subscription_item":"si_{}"}}"#,
            token(rng, 24),
            rng.random_range(100..100_000),
            rng.random_range(1..50),
            created - rng.random_range(..2_600_000_u64),
            token(rng, 24),
            token(rng, 14),
        )
    };
    let room = bytes.saturating_sub(MEMO.len() + CLOSING.len());
    for part in std::iter::once(details).chain(std::iter::repeat_with(line)) {
        if json.len() + part.len() > room {
            break;
        }
        json += &part;
    }
    let memo = token(rng, room.saturating_sub(json.len()));
    [&json, MEMO, &memo, CLOSING].concat()
}
