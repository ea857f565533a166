use oncebox::providers;
use oncebox::verify::{Algorithm, Rejection, Scheme, Secrets, Signature, Verifier};

use crate::support::*;

#[test]
fn a_pasted_secret_works_and_an_empty_one_stops_start_up() {
    for mut vector in vectors().filter(|vector| vector.name == "valid") {
        vector.secrets[0] =
            format!("\u{feff} \t{}\u{a0}\r\n", vector.secrets[0].replace('\n', "\r\n"));
        vector.verified();
        let scheme = vector.verifier().scheme().clone();
        let error = scheme.with_secrets([&*vector.secrets[0], " \n"]).unwrap_err();
        assert_eq!(error.to_string(), format!("{}: secret 2 is empty", vector.provider));
        assert_eq!(scheme.with_secrets(Secrets::none()).is_ok(), vector.provider == "paypal");
    }
}

#[test]
fn an_impossible_secret_is_explained_but_not_printed() {
    for (provider, secret, reason) in [
        ("stripe", "sk_test_hunter2", "API key"),
        ("github", "hunter2\nhunter3", "line break"),
        ("standard_webhooks", "whsec_hunter2!", "not base64"),
        ("standard_webhooks", "whsec_", "empty"),
        ("standard_webhooks", "whsk_hunter22", "private key"),
        ("standard_webhooks", "whpk_hunter22", "not a public key"),
        ("adyen", "hunter2", "not hex"),
        ("discord", "abcd", "not a public key"),
        ("sendgrid", "hunter22", "not a public key"),
        ("paypal", "hunter2", "not a PEM"),
        ("telegram", "123:hunter2", "bot's token"),
    ] {
        let error = vector(provider, "valid").verifier().rotate(secret).unwrap_err().to_string();
        assert!(error.contains(reason) && !error.contains("hunter"), "{error}");
    }
    let meta = providers::meta("hunter2", "hunter3").unwrap();
    assert!(
        !format!("{meta:?} {:?} {:?}", meta.scheme(), Secrets::from("hunter2")).contains("hunter")
    );
}

#[test]
fn secrets_rotate_in_every_clone() {
    let handle = providers::stripe("whsec_old").unwrap();
    let serving = handle.clone();
    let old = serving.sign(&draft("{}")).unwrap();
    let new = providers::stripe("whsec_new").unwrap().sign(&draft("{}")).unwrap();
    let passes = || [&old, &new].map(|request| verify(&serving, request).is_ok());
    assert_eq!(passes(), [true, false]);
    handle.rotate(["whsec_new", "whsec_old"]).unwrap();
    assert_eq!(passes(), [true, true]);
    handle.rotate("whsec_new").unwrap();
    handle.rotate("").unwrap_err();
    assert_eq!(passes(), [false, true]);
}

#[test]
fn a_public_key_never_serves_as_a_shared_secret() {
    let public = vector("standard_webhooks", "v1a_valid");
    let forger =
        providers::standard_webhooks(public.secrets[0].replace("whpk_", "whsec_")).unwrap();
    let forged = forger.sign(&draft("{}")).unwrap();
    assert_eq!(verify(&public.verifier(), &forged).unwrap_err(), Rejection::Mismatch);

    let both = Scheme::new("acme")
        .signature(Signature::header("a"))
        .signature(Signature::header("b").algorithm(Algorithm::Ed25519));
    assert!(
        both.with_secrets("k".repeat(32)).unwrap_err().to_string().contains("anyone could sign")
    );
}

#[test]
fn each_gitlab_secret_selects_its_own_mode() {
    let (plain, mut signed) = (vector("gitlab", "valid"), vector("gitlab", "signing_token_valid"));
    let secrets = [plain.secrets.clone(), signed.secrets.clone()].concat();
    for vector in [&plain, &signed] {
        Vector { secrets: secrets.clone(), ..vector.clone() }.verified();
    }
    signed.headers = vec![("X-Gitlab-Token".into(), signed.secrets[0].clone())];
    assert_eq!(signed.verify().unwrap_err().code(), "missing_signature");
}

#[test]
fn no_credential_reaches_an_event() {
    for mut vector in vectors().filter(|vector| vector.name == "valid") {
        for name in ["Authorization", "Proxy-Authorization", "Cookie"] {
            vector.headers.push((name.into(), "hunter2".into()));
        }
        if vector.verifier().scheme().summary().settings != "public_url" {
            vector.url += if vector.url.contains('?') { "&key=hunter2" } else { "?key=hunter2" };
        }
        let delivery = vector.verified().events()[0].delivery.clone();
        let stored = format!("{} {:?}", delivery.headers.as_bytes().escape_ascii(), delivery.query);
        assert!(stored.contains("content-type"));
        assert!(!stored.contains("hunter2") && !stored.contains(&vector.secrets[0]), "{stored}");
    }

    let token = Signature::header("Acme-Key").algorithm(Algorithm::Token);
    let acme = Scheme::new("acme")
        .signature(token)
        .secret_header("Content-Type")
        .with_secrets("a, b")
        .unwrap();
    let verified = verified(verify(&acme, &acme.sign(&draft("{}")).unwrap()));
    assert_eq!(verified.events()[0].delivery.headers.iter().count(), 0);
}
