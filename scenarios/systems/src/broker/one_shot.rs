//! A send as a shell script makes it: connect, write everything, half-close, and read to the end.

use std::io::{self, Write};

use bytes::BytesMut;
use caplab_broker::client::{Failure, Outgoing};
use caplab_env::{Address, Env, summary::carried};

pub(super) async fn send(
    env: &Env,
    broker: Address,
    message: &Outgoing,
) -> Result<Address, Failure> {
    let answers = converse(env, &broker, message).await;
    let answers = answers.map_err(|error| Failure::InDoubt(error.to_string()))?;
    let answers = String::from_utf8_lossy(&answers);
    match answers.split_terminator('\0').nth(1) {
        Some(answer) if answer.starts_with("RECEIPT") => Ok(broker),
        Some(answer) if let Some((_, cause)) = answer.split_once("\n\n") => {
            Err(Failure::Refused(cause.into()))
        }
        _ => Err(Failure::InDoubt("there was no receipt".into())),
    }
}

async fn converse(env: &Env, broker: &Address, message: &Outgoing) -> io::Result<BytesMut> {
    let mut frames = Vec::new();
    write!(
        frames,
        "CONNECT\n\n\0SEND\nreceipt:1\ndestination:{}\npersistent:{}\nexpires:{}\n\n",
        message.destination,
        message.persistent,
        message.expires.unwrap_or_default().as_millis()
    )?;
    frames.extend_from_slice(&message.body);
    frames.push(0);
    let mut stream = env.connect(broker).await?;
    stream.label_with("SEND", || carried(&message.body));
    stream.write_all(&frames).await?;
    stream.shutdown();
    let mut answers = BytesMut::new();
    while stream.read(&mut answers).await? > 0 {}
    Ok(answers)
}
