use oncebox::verify::{Field, Scheme};
use oncebox::{Inbox, Memory, Source, providers};

use crate::support::stripe;

#[test]
fn mistakes_stop_start_up_and_are_named() {
    let inbox = || Inbox::builder(Memory::new()).source("stripe", stripe());
    let per_tenant = |scheme| Source::per_tenant(scheme, async |name| anyhow::Ok(Some(name)));
    let known = providers::scheme("stripe").unwrap();
    let cases = [
        (inbox().source("stripe", stripe()), "two sources named `stripe`"),
        (inbox().source("/github", stripe()), "one segment"),
        (inbox().source("github ", stripe()), "one segment"),
        (inbox().source("", stripe()), "one segment"),
        (inbox().ignore("strpie", "*"), "`strpie`"),
        (inbox().body_memory(40 << 20), "twice the largest body limit"),
        (inbox().source("b", Source::new(stripe()).body_limit(0)), "source `b`: a body limit of 0"),
        (inbox().source("b", Source::new(stripe()).tenant(Field::header("a b"))), "no header name"),
        (inbox().source("b", per_tenant(known).tenant(Field::json("a"))), "comes from the path"),
        (inbox().source("b", per_tenant(Scheme::new("acme"))), "signature"),
    ];
    for (builder, expected) in cases {
        let message = builder.build().unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    let unknown = inbox().build().unwrap().service_for("strpie").unwrap_err();
    assert_eq!(unknown.to_string(), r#"no source is named "strpie"; there are ["stripe"]"#);
}
