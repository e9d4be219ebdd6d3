//! Someone at the web console, who now and then deletes a waiting message.
//!
//! A delete is recorded as a `dequeue`. So a message that comes back after its delete was confirmed
//! is a duplicate, and a delete that takes the wrong message is a loss.

use std::{io, rc::Rc, time::Duration};

use bytes::BytesMut;
use caplab_broker::{client, reports::Report};
use caplab_core::Seat;
use caplab_env::Address;
use caplab_history::{Completion, Value};
use serde::Deserialize;

use super::{Body, Phase, Shared};
use crate::{REQUEST_TIMEOUT, broker::service::CONSOLE_PORT};

/// The longest pause between two deletes.
const PAUSE_MILLIS: u64 = 16_000;

#[derive(Deserialize)]
struct Listing {
    epoch: u64,
    messages: Vec<Listed>,
}

#[derive(Deserialize)]
struct Listed {
    order: u64,
    in_flight: bool,
    body: String,
}

pub(super) async fn run(seat: Seat, shared: Rc<Shared>, guide: client::Client) {
    loop {
        seat.env
            .sleep(Duration::from_millis(seat.env.random_below(PAUSE_MILLIS)))
            .await;
        if shared.phase.get() != Phase::Load {
            return;
        }
        if let Some((master, _)) = guide.connection() {
            shared.working.update(|it| it + 1);
            delete_one(&seat, &shared, &Address::new(master.host(), CONSOLE_PORT)).await;
            shared.working.update(|it| it - 1);
        }
    }
}

async fn delete_one(seat: &Seat, shared: &Shared, console: &Address) -> Option<()> {
    let queue = &shared.destination;
    let (_, page) = request(
        seat,
        console,
        &format!("GET /api/messages?name={queue}"),
        "",
    )
    .await
    .ok()?;
    let Listing { epoch, messages } = serde_json::from_str(&page).ok()?;
    let Listed { order, body, .. } = messages.into_iter().rfind(|message| !message.in_flight)?;
    let call = seat
        .recorder
        .invoke("dequeue", shared.keys[0].clone(), Value::Nil);
    let form = format!("name={queue}&epoch={epoch}&order={order}");
    let value = Body::decode(body.as_bytes()).value;
    let completion = match request(seat, console, "POST /delete", &form).await {
        Ok((303, _)) => {
            (seat.env.instruments()).state(|| Report::Removed(queue.clone(), value));
            Completion::ok().node(shared.broker_at(seat, console))
        }
        Ok((400..500, cause)) => Completion::fail(cause.trim()),
        _ => Completion::info("the console did not confirm the delete"),
    };
    call.complete(completion.value(value));
    Some(())
}

/// Gives the status and the body.
async fn request(
    seat: &Seat,
    console: &Address,
    line: &str,
    form: &str,
) -> io::Result<(u16, String)> {
    let exchange = async {
        let mut stream = seat.env.connect(console).await?;
        let length = form.len();
        stream.label("HTTP request");
        let request =
            format!("{line} HTTP/1.1\r\nHost: {console}\r\nContent-Length: {length}\r\n\r\n{form}");
        stream.write_all(request.as_bytes()).await?;
        let mut response = BytesMut::new();
        while stream.read(&mut response).await? > 0 {}
        let parse = || {
            let (head, body) = str::from_utf8(&response).ok()?.split_once("\r\n\r\n")?;
            Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
        };
        parse().ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
    };
    seat.env
        .timeout(REQUEST_TIMEOUT, exchange)
        .await
        .map_err(io::Error::other)?
}
