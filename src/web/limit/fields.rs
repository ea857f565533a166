//! `RateLimit` and `RateLimit-Policy` (draft-ietf-httpapi-ratelimit-headers), and `Retry-After`.

use std::borrow::Cow;
use std::time::Duration;

use crate::limit::{Decision, Tier};

pub(super) fn describe(tiers: &[Tier], decision: &Decision) -> Vec<(&'static str, String)> {
    let policy =
        |tier: &Tier| format!("\"{}\";q={};w={}", name(tier), tier.limit, seconds(tier.window));
    let policies: Vec<_> = tiers.iter().map(policy).collect();
    let (tier, reset) = (name(&decision.tier), seconds(decision.reset));
    let mut fields = vec![
        ("ratelimit-policy", policies.join(", ")),
        ("ratelimit", format!("\"{tier}\";r={};t={reset}", decision.remaining)),
    ];
    if !decision.is_allowed() {
        fields.push(("retry-after", reset.to_string()));
    }
    fields
}

fn name(tier: &Tier) -> Cow<'static, str> {
    match (tier.window.as_secs(), tier.window.subsec_nanos()) {
        (1, 0) => "second".into(),
        (60, 0) => "minute".into(),
        (3600, 0) => "hour".into(),
        (86400, 0) => "day".into(),
        _ => format!("{}s", tier.window.as_secs_f64()).into(),
    }
}

/// Rounded up and never zero, so that a client which obeys is not refused again.
fn seconds(duration: Duration) -> u128 {
    duration.as_nanos().div_ceil(1_000_000_000).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limit::Reason;

    #[test]
    fn waits_round_up_and_odd_windows_get_names() {
        let tiers =
            [Tier::new(2, Duration::from_millis(250)), Tier::new(9, Duration::from_secs(90))];
        for (micros, told) in [(0, "1"), (1, "1"), (1_000_000, "1"), (1_000_001, "2")] {
            let (refused, reset) = (Some(Reason::Limited), Duration::from_micros(micros));
            let fields =
                describe(&tiers, &Decision { refused, tier: tiers[1], remaining: 0, reset });
            assert_eq!(fields[0].1, r#""0.25s";q=2;w=1, "90s";q=9;w=90"#);
            assert_eq!(fields[1].1, format!(r#""90s";r=0;t={told}"#));
            assert_eq!(fields[2], ("retry-after", told.to_owned()));
        }
    }
}
