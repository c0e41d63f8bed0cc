//! An SMTP server as a destination.

use std::time::Duration;

use anyhow::{Context, Result};
use lettre::message::header::ContentType;
use lettre::message::{Attachment, Body, Mailbox, MultiPart, SinglePart, header};
use lettre::transport::smtp::authentication::Credentials;
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use quorun_api::{Call, Delivery, Failure, FailureKind, Mail, Mailer, Outcome, Refusal, Security, Task, limits};
use sha2::{Digest, Sha256};

type Transport = AsyncSmtpTransport<Tokio1Executor>;

const TEST_WITHIN: Duration = Duration::from_secs(10);
/// A server that accepts connections and says nothing is down.
const SEND_WITHIN: Duration = Duration::from_secs(120);

pub fn mailbox(address: &str) -> Result<Mailbox, Refusal> {
    address.parse().map_err(|_| Refusal::invalid(format!("{address:?} is not a mail address")))
}

fn transport(mailer: &Mailer) -> Result<Transport> {
    let (host, port, security) = mailer.server()?;
    let mut builder = match security {
        Security::Tls => Transport::relay(&host)?,
        Security::StartTls => Transport::starttls_relay(&host)?,
        Security::None => Transport::builder_dangerous(host),
    };
    if let Some((user, password)) = mailer.user.clone().zip(mailer.password.clone()) {
        builder = builder.credentials(Credentials::new(user, password.0));
    }
    Ok(builder.port(port).timeout(Some(TEST_WITHIN)).build())
}

pub async fn test(mailer: &Mailer) -> Result<String, String> {
    let tested = async { anyhow::Ok(tokio::time::timeout(TEST_WITHIN, transport(mailer)?.test_connection()).await??) };
    match tested.await.map_err(|error| error.to_string())? {
        true => {
            Ok(format!("the server is reached{}", if mailer.user.is_some() { ", and takes the password" } else { "" }))
        }
        false => Err("the server does not answer NOOP".to_owned()),
    }
}

pub async fn send(task: &Task, mailer: &Mailer) -> Result<Outcome> {
    let failed = |kind, text: String| Ok(Outcome::failed(task.fence, Failure::new(kind, text)));
    let message = match task.deliveries.first().context("no unit").and_then(|delivery| compose(delivery, mailer)) {
        Ok(message) => message,
        Err(problem) => return failed(FailureKind::Serious, format!("the unit is no mail: {problem}")),
    };
    let Err(error) = tokio::time::timeout(SEND_WITHIN, transport(mailer)?.send(message))
        .await
        .context("the server did not answer")?
    else {
        return Ok(Outcome { fence: task.fence, done: 1, ..Outcome::default() });
    };
    let kind = match error.status().map(u16::from) {
        None if error.to_string().contains("server does not support") => FailureKind::Serious,
        // The server is closing, or does not take the credentials, which is the same for every mail.
        None | Some(421 | 454 | 530 | 534 | 535) => FailureKind::Unreached,
        Some(..500) => FailureKind::Temporary,
        Some(_) => FailureKind::Serious,
    };
    failed(kind, error.to_string())
}

fn compose(Delivery { tid, calls, .. }: &Delivery, mailer: &Mailer) -> Result<Message> {
    let (first, attachments) = calls.split_first().context("it has no call")?;
    let (Mail { to, subject, text }, from) = (first.payload.parse()?, mailbox(&mailer.from)?);
    limits::RECIPIENTS.check(to.len())?;
    // It is the same at each attempt, so a reader that gets the mail twice can tell.
    let id = format!("<{}@{}>", hex::encode(&Sha256::digest(tid.as_bytes())[..16]), from.email.domain());
    let mut message =
        Message::builder().from(from).message_id(Some(id)).subject(subject.replace(char::is_control, " "));
    for address in &to {
        message = message.to(mailbox(address)?);
    }
    if attachments.is_empty() {
        return Ok(message.singlepart(SinglePart::plain(text))?);
    }
    let mut parts = MultiPart::mixed().singlepart(SinglePart::plain(text));
    for Call { function, payload } in attachments {
        // Any other encoding would change its line ends.
        let body = Body::new_with_encoding(payload.bytes().to_vec(), header::ContentTransferEncoding::Base64)
            .ok()
            .context("cannot encode")?;
        let kind = if function.ends_with(".txt") {
            ContentType::TEXT_PLAIN
        } else {
            ContentType::parse("application/octet-stream")?
        };
        parts = parts.singlepart(Attachment::new(function.to_string()).body(body, kind));
    }
    Ok(message.multipart(parts)?)
}
