//! TLS, which every connection needs that does not stay on loopback.

use std::io;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};
use tokio_util::either::Either;

/// The first byte of a TLS handshake. Neither a greeting nor an HTTP request starts with it.
const HANDSHAKE: u8 = 0x16;

pub type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// Whom a caller takes for a node.
#[derive(Clone)]
pub struct Trust {
    connector: TlsConnector,
    name: ServerName<'static>,
    always: bool,
}

/// How a node proves itself.
#[derive(Clone)]
pub struct Proof {
    acceptor: TlsAcceptor,
    always: bool,
}

/// Named, since a program that uses the SDK may have enabled a second one.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but is what the HTTP and mail clients use")]
fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

fn certificates(pem: &str) -> io::Result<Vec<CertificateDer<'static>>> {
    let all: Vec<_> =
        CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>().map_err(io::Error::other)?;
    if all.is_empty() { Err(io::Error::other("it holds no certificate in PEM")) } else { Ok(all) }
}

fn is_loopback(stream: &TcpStream) -> io::Result<bool> {
    Ok(stream.peer_addr()?.ip().to_canonical().is_loopback())
}

impl Trust {
    /// With `always`, on loopback too.
    pub fn new(ca: &str, name: &str, always: bool) -> io::Result<Self> {
        let mut roots = RootCertStore::empty();
        certificates(ca)?.into_iter().try_for_each(|root| roots.add(root)).map_err(io::Error::other)?;
        let config = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let config = config.map_err(io::Error::other)?.with_root_certificates(roots).with_no_client_auth();
        Ok(Self {
            connector: Arc::new(config).into(),
            name: name.to_owned().try_into().map_err(io::Error::other)?,
            always,
        })
    }
}

/// Nothing has been sent when this refuses.
pub(crate) async fn secure(stream: TcpStream, trust: Option<&Trust>) -> io::Result<Stream> {
    stream.set_nodelay(true)?;
    match trust {
        _ if is_loopback(&stream)? && trust.is_none_or(|trust| !trust.always) => Ok(Either::Left(stream)),
        Some(trust) => Ok(Either::Right(Box::new(trust.connector.connect(trust.name.clone(), stream).await?.into()))),
        None => Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "it is not on loopback, so the profile needs the cluster's certificate, as tls.ca",
        )),
    }
}

/// What keeps others from reading a connection.
#[derive(Clone, Copy, PartialEq)]
pub enum Privacy {
    Encrypted,
    Loopback,
    None,
}

impl Proof {
    /// Both are in PEM. With `always`, callers on loopback need TLS too.
    pub fn new(chain: &str, key: &str, always: bool) -> io::Result<Self> {
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
            .map_err(|_| io::Error::other("it holds no private key in PEM"))?;
        let config = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let config =
            config.map_err(io::Error::other)?.with_no_client_auth().with_single_cert(certificates(chain)?, key);
        Ok(Self { acceptor: Arc::new(config.map_err(io::Error::other)?).into(), always })
    }

    /// Also says whether the stream may be served. If not, its caller is only to be told to use TLS.
    pub async fn accept(&self, stream: TcpStream) -> io::Result<(Stream, Privacy)> {
        stream.set_nodelay(true)?;
        let mut first = [0];
        stream.peek(&mut first).await?;
        if first == [HANDSHAKE] {
            return Ok((Either::Right(Box::new(self.acceptor.accept(stream).await?.into())), Privacy::Encrypted));
        }
        let privacy = if !self.always && is_loopback(&stream)? { Privacy::Loopback } else { Privacy::None };
        Ok((Either::Left(stream), privacy))
    }
}
