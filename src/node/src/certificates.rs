//! The node's certificate. Unless it has the user's own, it makes one, under an authority whose key follows from the
//! peer secret. So nodes that share the secret trust each other, with no file to hand around.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use p256::pkcs8::EncodePrivateKey;
use quorun_api::Tls;
use quorun_sdk::settings::read_text;
use quorun_sdk::split_address;
use quorun_wire::{Proof, Trust};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use tokio::sync::watch;

use crate::config::Config;

const READ_AGAIN_EVERY: Duration = Duration::from_secs(2);

fn authority(config: &Config) -> Result<CertifiedIssuer<'static, KeyPair>> {
    let key = p256::SecretKey::from_slice(&hex::decode(config.derive("certificate authority"))?)
        .ok()
        .and_then(|key| key.to_pkcs8_der().ok());
    let key = KeyPair::try_from(key.context("the peer secret makes no key; choose another")?.as_bytes())?;
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, format!("quorun cluster {}", config.cluster()));
    (params.is_ca, params.key_usages) =
        (IsCa::Ca(BasicConstraints::Constrained(0)), vec![KeyUsagePurpose::KeyCertSign]);
    Ok(CertifiedIssuer::self_signed(params, key)?)
}

/// What the nodes trust, and programs should.
pub fn trusted(config: &Config) -> Result<Tls> {
    let own = config.tls_ca_file.as_deref().map(read_text).transpose()?.unwrap_or_default();
    Ok(Tls { ca: authority(config)?.pem() + &own, name: config.tls_name.clone(), always: config.tls_always })
}

pub fn trust(config: &Config) -> Result<Trust> {
    let tls = trusted(config)?;
    Trust::new(&tls.ca, tls.name(), tls.always).context("tls_ca_file or tls_name")
}

/// The chain and the key, in PEM.
fn pair(config: &Config) -> Result<(String, String)> {
    if let Some((chain, key)) = config.tls_certificate_file.as_ref().zip(config.tls_key_file.as_ref()) {
        return Ok((read_text(chain)?, read_text(key)?));
    }
    let host = split_address(&config.me()?.address)?.0.trim_matches(['[', ']']);
    let names =
        [Tls::NAME, &config.name, host].into_iter().chain(config.tls_name.as_deref()).filter(|name| name.is_ascii());
    let (mut params, key) =
        (CertificateParams::new(names.map(str::to_owned).collect::<Vec<_>>())?, KeyPair::generate()?);
    params.distinguished_name.push(DnType::CommonName, &*config.name);
    (params.extended_key_usages, params.use_authority_key_identifier_extension) =
        (vec![ExtendedKeyUsagePurpose::ServerAuth], true);
    Ok((params.signed_by(&key, &*authority(config)?)?.pem(), key.serialize_pem()))
}

fn proof(config: &Config, (chain, key): &(String, String)) -> Result<Proof> {
    Proof::new(chain, key, config.tls_always).map_err(|error| anyhow!("tls_certificate_file or tls_key_file: {error}"))
}

/// The proof, and a duty that takes in the user's files when they have changed. New connections then get those.
pub fn watch(config: Config) -> Result<(watch::Receiver<Proof>, impl Future<Output = anyhow::Error>)> {
    let mut known = pair(&config)?;
    let (proofs, receiver) = watch::channel(proof(&config, &known)?);
    let duty = async move {
        while config.tls_key_file.is_some() {
            tokio::time::sleep(READ_AGAIN_EVERY).await;
            let Some(new) = pair(&config).ok().filter(|new| *new != known) else { continue };
            known = new;
            match proof(&config, &known).map(|proof| proofs.send_replace(proof)) {
                Ok(_) => tracing::info!("the node has a new certificate"),
                Err(error) => tracing::warn!("the node keeps its certificate: {error}"),
            }
        }
        std::future::pending().await
    };
    Ok((receiver, duty))
}
