//! Requests and responses, with one connection for each call.
//!
//! Messages are any serde types that have `Debug`, which reports use to summarise them. The wire
//! carries no type names, so both sides must agree on the types.
//!
//! ```
//! use std::{cell::Cell, io, time::Duration};
//!
//! use caplab_env::{Address, Env, rpc};
//!
//! async fn counter(env: Env, address: Address) -> io::Result<()> {
//!     let total = Cell::new(0);
//!     let add = async |amount: u64| {
//!         total.set(total.get() + amount);
//!         Ok(total.get())
//!     };
//!     rpc::serve(&env, &address, add).await
//! }
//!
//! async fn add_one(env: &Env, address: &Address) -> io::Result<u64> {
//!     let call = rpc::call::<u64, u64>(env, address, &1);
//!     env.timeout(Duration::from_secs(1), call).await?
//! }
//! ```

mod failure;

use std::{
    fmt::{self, Debug},
    io,
    time::Duration,
};

use bytes::BytesMut;
use futures::{StreamExt, stream};
use serde::{Serialize, de::DeserializeOwned};

pub use self::failure::was_not_sent;
use self::failure::{Failure, not_sent};
use crate::{
    Address, Env, Listener, Stream,
    frame::{self, Framed},
    network::ACCEPT_RETRY,
};

/// The most bytes in an encoded request or response.
pub const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// The most calls that a server handles at once. Further ones wait to be accepted.
pub const MAX_CONNECTIONS: usize = 1024;
/// How long a caller may take to send its request, and again to take the response.
const PATIENCE: Duration = Duration::from_secs(10);

/// Listens on `address` and answers each [`call`] with `handler`. It returns only if it cannot listen.
///
/// Handlers run concurrently, and may borrow from the caller. One that has begun runs to its end,
/// even if its client leaves. Its error goes back to the client with the same kind and message, and
/// the server goes on. A client that takes over ten seconds to send or to receive is dropped.
pub async fn serve<Req, Resp>(
    env: &Env,
    address: &Address,
    handler: impl AsyncFn(Req) -> io::Result<Resp>,
) -> io::Result<()>
where
    Req: DeserializeOwned,
    Resp: Serialize + Debug,
{
    serve_on(env, env.listen(address)?, handler).await;
    Ok(())
}

/// Like [`serve`], on a port that is already open, such as one picked for port 0. It never returns.
pub async fn serve_on<Req, Resp>(
    env: &Env,
    listener: Listener,
    handler: impl AsyncFn(Req) -> io::Result<Resp>,
) where
    Req: DeserializeOwned,
    Resp: Serialize + Debug,
{
    let callers = stream::unfold(listener, async |mut listener| {
        Some((accept(env, &mut listener).await, listener))
    });
    let attend = async |stream| {
        if let Err(error) = answer(env, stream, &handler).await {
            tracing::debug!("a caller left: {error}");
        }
    };
    callers.for_each_concurrent(MAX_CONNECTIONS, &attend).await;
}

/// Sends `request` to the [server](serve) at `address`, and waits for the response.
///
/// Across a partition this hangs, so give it a [timeout](Env::timeout). After an error the request
/// may or may not have taken effect, unless [`was_not_sent`] says that it never left.
pub async fn call<Req, Resp>(env: &Env, address: &Address, request: &Req) -> io::Result<Resp>
where
    Req: Serialize + Debug + ?Sized,
    Resp: DeserializeOwned,
{
    let bytes = encode(request).map_err(|cause| not_sent(address, cause))?;
    let connected = env.connect(address).await;
    let mut stream = connected.map_err(|cause| not_sent(address, cause))?;
    stream.label_with("request", || debug(request));
    stream.write_all(&bytes).await?;
    let mut framed = Framed::new(stream, MAX_MESSAGE_BYTES);
    Ok(framed.receive::<Result<Resp, Failure>>().await??)
}

async fn accept(env: &Env, listener: &mut Listener) -> Stream {
    loop {
        match listener.accept().await {
            Ok(stream) => return stream,
            Err(error) => tracing::warn!("cannot accept: {error}"),
        }
        env.sleep(ACCEPT_RETRY).await;
    }
}

async fn answer<Req: DeserializeOwned, Resp: Serialize + Debug>(
    env: &Env,
    stream: Stream,
    handler: &impl AsyncFn(Req) -> io::Result<Resp>,
) -> io::Result<()> {
    let mut framed = Framed::new(stream, MAX_MESSAGE_BYTES);
    let outcome = match env.timeout(PATIENCE, framed.receive()).await? {
        Ok(request) => handler(request).await,
        Err(error) => match error.downcast::<frame::FrameError>() {
            Ok(unreadable) => Err(io::Error::new(io::ErrorKind::InvalidData, unreadable)),
            Err(error) => return Err(error),
        },
    };
    let mut outcome = outcome.map_err(Failure::from);
    let bytes = encode(&outcome).or_else(|too_long| {
        outcome = Err(too_long.into());
        encode(&outcome)
    })?;
    let mut stream = framed.into_stream();
    match &outcome {
        Ok(response) => stream.label_with("response", || debug(response)),
        Err(failure) => stream.label_with("error", || &failure.message),
    }
    env.timeout(PATIENCE, stream.write_all(&bytes)).await?
}

/// One frame, unless the other side would refuse it.
fn encode(message: &(impl Serialize + ?Sized)) -> io::Result<BytesMut> {
    let mut bytes = BytesMut::new();
    frame::encode(&mut bytes, message);
    let (length, limit) = (bytes.len() - frame::HEADER, MAX_MESSAGE_BYTES);
    if length > limit {
        let too_long = frame::FrameError::TooLong { length, limit };
        return Err(io::Error::new(io::ErrorKind::InvalidData, too_long));
    }
    Ok(bytes)
}

/// Unlike `format!`, this stops where the summary is full.
fn debug(message: &(impl Debug + ?Sized)) -> impl fmt::Display {
    fmt::from_fn(|out| message.fmt(out))
}
