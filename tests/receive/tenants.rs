use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use oncebox::store::Clocked;
use oncebox::verify::{Draft, Field, Verifier};
use oncebox::{Inbox, Memory, Source, providers};

use crate::support::{Rig, signed, stored, stripe};

/// The host's table of tenants. It has no answer for a name that starts with `slow`.
#[derive(Clone, Default)]
struct Directory {
    secrets: Arc<Mutex<HashMap<&'static str, &'static str>>>,
    asked: Arc<Mutex<Vec<String>>>,
}

struct Host {
    directory: Directory,
    inbox: Inbox,
    store: Memory,
}

impl Host {
    fn new() -> Self {
        let (directory, store) = (Directory::default(), Memory::new());
        directory.secrets.lock().unwrap().extend([("acme", " whsec_a\n"), ("bolt", "whsec_b")]);
        let table = directory.clone();
        let source = Source::per_tenant(providers::scheme("stripe").unwrap(), move |tenant| {
            let table = table.clone();
            async move {
                table.asked.lock().unwrap().push(tenant.clone());
                let millis = if tenant.starts_with("slow") { 3_600_000 } else { 10 };
                tokio::time::sleep(Duration::from_millis(millis)).await;
                anyhow::ensure!(tenant != "broken", "the database is down");
                Ok(table.secrets.lock().unwrap().get(&*tenant).copied())
            }
        });
        let inbox = Inbox::builder(store.clone()).source("hook", source).build().unwrap();
        Self { directory, inbox, store }
    }

    async fn send(&self, tenant: &str, secret: &str) -> u16 {
        let draft = Draft::new(r#"{"id":"evt_1"}"#, self.store.clock().now());
        let request = providers::stripe(secret).unwrap().sign(&draft).unwrap();
        self.inbox.receive(&format!("hook/{tenant}"), request).await.status().as_u16()
    }

    fn set(&self, tenant: &'static str, secret: &'static str) {
        self.directory.secrets.lock().unwrap().insert(tenant, secret);
    }

    fn lookups(&self) -> usize {
        self.directory.asked.lock().unwrap().len()
    }
}

#[tokio::test(start_paused = true)]
async fn each_tenant_has_its_own_secret_and_its_own_ids() {
    let host = Host::new();
    assert_eq!(host.send("acme", "whsec_b").await, 401);
    assert_eq!(host.send("nobody", "whsec_a").await, 401);
    for (tenant, secret) in [("acme", "whsec_a"), ("bolt", "whsec_b"), ("acme", "whsec_a")] {
        assert_eq!(host.send(tenant, secret).await, 200);
    }
    let events = stored(&host.store).await;
    assert_eq!(
        events.iter().map(|it| it.tenant.clone().unwrap()).collect::<Vec<_>>(),
        ["acme", "bolt"]
    );
    assert!(events.iter().all(|event| event.delivery.authenticated.tenant));

    host.set("nobody", "whsec_a");
    assert_eq!(host.send("nobody", "whsec_a").await, 200, "a new tenant need not wait");
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_deliveries_or_forgeries_makes_one_lookup() {
    let host = Host::new();
    assert_eq!(join_all((0..100).map(|_| host.send("acme", "whsec_a"))).await, [200; 100]);
    assert_eq!(host.lookups(), 1);
    host.store.clock().advance(Duration::from_secs(2));
    let started = std::time::Instant::now();
    assert_eq!(join_all((0..100).map(|_| host.send("acme", "whsec_x"))).await, [401; 100]);
    assert!((2..=2 + started.elapsed().as_secs() as usize).contains(&host.lookups()));
}

#[tokio::test(start_paused = true)]
async fn secrets_rotate_without_a_restart() {
    let host = Host::new();
    assert_eq!(host.send("acme", "whsec_a").await, 200);
    host.set("acme", "whsec_new");
    host.store.clock().advance(Duration::from_secs(1));
    assert_eq!(host.send("acme", "whsec_new").await, 200);

    host.directory.secrets.lock().unwrap().clear();
    host.store.clock().advance(Duration::from_secs(60));
    assert_eq!(host.send("acme", "whsec_new").await, 401);
}

#[tokio::test(start_paused = true)]
async fn a_lookup_that_fails_hangs_or_gives_no_usable_secret_makes_a_503() {
    let host = Host::new();
    host.set("empty", " ");
    for tenant in ["broken", "slow", "empty"] {
        assert_eq!(host.send(tenant, "whsec_a").await, 503, "{tenant}");
    }
}

#[tokio::test(start_paused = true)]
async fn made_up_tenants_neither_flood_the_lookup_nor_hold_up_known_ones() {
    let host = Host::new();
    host.send("acme", "whsec_a").await;
    host.store.clock().advance(Duration::from_mins(2));
    let names: Vec<_> = (0..200).map(|n| format!("slow{n}")).collect();
    let known = async {
        tokio::time::sleep(Duration::from_millis(100)).await;
        assert_eq!(host.send("acme", "whsec_a").await, 200);
        assert_eq!(host.lookups(), 2 + 16);
    };
    let (flood, ()) =
        tokio::join!(join_all(names.iter().map(|it| host.send(it, "whsec_a"))), known);
    assert_eq!(flood, [503; 200]);
}

#[tokio::test]
async fn a_field_names_the_tenant_under_one_secret() {
    let field = Field::json("account").or(Field::header("X-Shop"));
    let rig = Rig::new(Source::new(stripe()).tenant(field));
    let mut by_header = signed(&stripe(), r#"{"id":"e"}"#);
    by_header.headers_mut().insert("x-shop", "bolt".parse().unwrap());
    let by_body = signed(&stripe(), r#"{"id":"e","account":"acme"}"#);
    for request in [by_body.clone(), by_header, signed(&stripe(), r#"{"id":"e"}"#), by_body] {
        assert_eq!(rig.status("hook", request).await, 200);
    }
    let events = stored(&rig.store).await;
    let tenants = events.iter().map(|it| (it.tenant.as_deref(), it.delivery.authenticated.tenant));
    assert_eq!(
        tenants.collect::<Vec<_>>(),
        [(Some("acme"), true), (Some("bolt"), false), (None, false)]
    );
}
