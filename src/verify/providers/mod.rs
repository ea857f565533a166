//! Verifiers for known providers.
//!
//! Each function takes one secret or a list of them, and fails if one cannot be right. To change a
//! provider's defaults, or to give each tenant its own secrets, start from [`scheme`].

mod declared;
mod standard;

use std::sync::Arc;

use super::rules::Quirks;
use super::{ConfigError, Provider, Scheme, Secrets};

/// The one list of providers. A row is a name, what it needs beside secrets, and its declaration.
macro_rules! providers {
    ($($(#[$doc:meta])* $name:ident($($setting:ident),*) in $module:ident;)*) => {
        $(
            $(#[$doc])*
            pub fn $name(
                secrets: impl Into<Secrets> $(, $setting: &str)*
            ) -> Result<Provider, ConfigError> {
                let scheme = $module::$name(Scheme::new(stringify!($name)));
                $(let scheme = setting!(scheme, $setting, $setting);)*
                scheme.with_secrets(secrets)
            }
        )*

        const ALL: &[(&str, fn(Scheme) -> Scheme)] = &[$((stringify!($name), $module::$name)),*];
    };
}

providers! {
    /// GitHub, with the webhook's secret.
    github() in declared;
    /// Any sender of Standard Webhooks, such as Svix, Clerk or Resend, with a `whsec_` secret or a
    /// `whpk_` public key (feature `ed25519`).
    standard_webhooks() in standard;
    /// Stripe, with the endpoint's `whsec_` signing secret.
    stripe() in declared;
}

/// The name of every known provider, in alphabetical order.
pub fn names() -> impl Iterator<Item = &'static str> {
    ALL.iter().map(|&(name, _)| name)
}

/// The scheme of the provider `name`, in any letter case.
///
/// ```
/// use oncebox::providers;
///
/// let github = providers::scheme("github")?.id_by_hash().with_secrets("a secret")?;
/// # Ok::<(), oncebox::BoxError>(())
/// ```
pub fn scheme(name: &str) -> Result<Scheme, ConfigError> {
    let wanted = name.trim().replace('-', "_");
    match ALL.iter().find(|(known, _)| known.eq_ignore_ascii_case(&wanted)) {
        Some((name, declare)) => Ok(declare(Scheme::new(name))),
        None => {
            let known = names().collect::<Vec<_>>().join(", ");
            Err(ConfigError::new(format!("there is no provider {name:?}; there are {known}")))
        }
    }
}

impl Scheme {
    fn quirks(self, quirks: impl Quirks + 'static) -> Self {
        self.edit(|rules| rules.quirks = Some(Arc::new(quirks)))
    }
}
