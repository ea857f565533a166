//! The algorithms that sit behind features. A key for one that is off fails with its name.

use super::Algorithm;

pub(super) use enabled::PublicKey;

fn needs_feature(algorithm: Algorithm) -> String {
    let feature = match algorithm {
        Algorithm::Ed25519 => "ed25519",
        Algorithm::EcdsaP256 => "ecdsa",
        _ => "rsa",
    };
    format!("is for {algorithm}, which needs the Cargo feature `{feature}` of oncebox")
}

#[cfg(any(feature = "ed25519", feature = "ecdsa", feature = "rsa"))]
mod enabled {
    use aws_lc_rs::signature::{self, ParsedPublicKey, VerificationAlgorithm};

    use super::{Algorithm, needs_feature};

    pub struct PublicKey(ParsedPublicKey);

    impl PublicKey {
        /// Takes a DER SubjectPublicKeyInfo, or the raw form of an elliptic key.
        pub fn new(algorithm: Algorithm, bytes: &[u8]) -> Result<Self, String> {
            let verification: &dyn VerificationAlgorithm = match algorithm {
                Algorithm::Ed25519 if cfg!(feature = "ed25519") => &signature::ED25519,
                Algorithm::EcdsaP256 if cfg!(feature = "ecdsa") => {
                    &signature::ECDSA_P256_SHA256_ASN1
                }
                Algorithm::RsaSha256 if cfg!(feature = "rsa") => {
                    &signature::RSA_PKCS1_2048_8192_SHA256
                }
                _ => return Err(needs_feature(algorithm)),
            };
            let key = ParsedPublicKey::new(verification, bytes);
            key.map(Self).map_err(|_| format!("is not a public key for {algorithm}"))
        }

        pub fn made(&self, message: &[u8], signature: &[u8]) -> bool {
            self.0.verify_sig(message, signature).is_ok()
        }
    }
}

#[cfg(not(any(feature = "ed25519", feature = "ecdsa", feature = "rsa")))]
mod enabled {
    use super::{Algorithm, needs_feature};

    pub enum PublicKey {}

    impl PublicKey {
        pub fn new(algorithm: Algorithm, _: &[u8]) -> Result<Self, String> {
            Err(needs_feature(algorithm))
        }

        pub fn made(&self, _: &[u8], _: &[u8]) -> bool {
            match *self {}
        }
    }
}

/// The public key of the first certificate in `pem`, or else the first bare one.
#[cfg(any(feature = "ed25519", feature = "ecdsa", feature = "rsa"))]
pub(super) fn from_pem(pem: &[u8]) -> Result<Vec<u8>, String> {
    use rustls_pki_types::pem::PemObject;
    use rustls_pki_types::{CertificateDer, SubjectPublicKeyInfoDer};

    let key = match CertificateDer::from_pem_slice(pem) {
        Ok(der) => {
            webpki::EndEntityCert::try_from(&der).ok().map(|it| it.subject_public_key_info())
        }
        Err(_) => SubjectPublicKeyInfoDer::from_pem_slice(pem).ok(),
    };
    key.map(|key| key.to_vec()).ok_or_else(|| "is not a PEM certificate or public key".into())
}

/// Leaves it to [`PublicKey::new`] to name the missing feature.
#[cfg(not(any(feature = "ed25519", feature = "ecdsa", feature = "rsa")))]
pub(super) fn from_pem(pem: &[u8]) -> Result<Vec<u8>, String> {
    Ok(pem.to_vec())
}
