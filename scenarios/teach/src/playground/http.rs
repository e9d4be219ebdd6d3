//! As much HTTP as the playground needs: one request on each connection, bounded in size and time.

use std::{convert::Infallible, pin::pin, time::Duration};

use futures::future::select;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::{
    StatusCode,
    body::{Body, Bytes, Incoming},
    header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS, X_FRAME_OPTIONS},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::json;
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    runtime,
    sync::Notify,
    time::{sleep, timeout},
};

const LARGEST_HEAD: usize = 32 << 10;
const LARGEST_BODY: usize = 256 << 10;
/// How long a client gets for each of these: to send the head, to send the body, to take the answer.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) type Request = hyper::Request<Bytes>;
pub(super) type Response = hyper::Response<Full<Bytes>>;

pub(super) fn page(html: String) -> Response {
    respond(StatusCode::OK, "text/html; charset=utf-8", html.into())
}

pub(super) fn json(body: Vec<u8>) -> Response {
    respond(StatusCode::OK, "application/json", body.into())
}

pub(super) fn refusal(status: StatusCode, cause: &str) -> Response {
    respond(
        status,
        "application/json",
        json!({"error": cause}).to_string().into(),
    )
}

fn respond(status: StatusCode, media_type: &str, body: Bytes) -> Response {
    hyper::Response::builder()
        .status(status)
        .header(CONTENT_TYPE, media_type)
        .header(CACHE_CONTROL, "no-store")
        .header(X_CONTENT_TYPE_OPTIONS, "nosniff")
        .header(X_FRAME_OPTIONS, "DENY")
        .body(Full::new(body))
        .expect("the headers are valid")
}

/// Reads a request from `stream`, and writes what `answer` makes of it. The connection has this
/// thread to itself, so `answer` may block.
pub(super) fn exchange(
    stream: std::net::TcpStream,
    answer: impl Fn(Request) -> Response,
) -> io::Result<()> {
    stream.set_nonblocking(true)?;
    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        let mut stream = TcpStream::from_std(stream)?;
        serve(&mut stream, &answer).await;
        // Closing with input unread would reset the connection, and a refusal could be lost.
        stream.shutdown().await?;
        let mut unread = stream.take(4 * LARGEST_BODY as u64);
        timeout(PATIENCE, io::copy(&mut unread, &mut io::sink()))
            .await?
            .map(drop)
    })
}

async fn serve(stream: &mut TcpStream, answer: &impl Fn(Request) -> Response) {
    let answered = &Notify::new();
    let service = service_fn(|request| async move {
        let response = read_body(request)
            .await
            .map_or_else(|(status, cause)| refusal(status, &cause), answer);
        answered.notify_one();
        Ok::<_, Infallible>(response)
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_header_size(LARGEST_HEAD)
        .timer(TokioTimer::new())
        .header_read_timeout(PATIENCE)
        .serve_connection(TokioIo::new(stream), service);
    let not_taken = async {
        answered.notified().await;
        sleep(PATIENCE).await;
    };
    select(pin!(connection), pin!(not_taken)).await;
}

async fn read_body(request: hyper::Request<Incoming>) -> Result<Request, (StatusCode, String)> {
    let too_large = || {
        let cause = format!("a request may have {} KiB at most", LARGEST_BODY >> 10);
        (StatusCode::PAYLOAD_TOO_LARGE, cause)
    };
    let (head, body) = request.into_parts();
    if body.size_hint().lower() > LARGEST_BODY as u64 {
        return Err(too_large());
    }
    match timeout(PATIENCE, Limited::new(body, LARGEST_BODY).collect()).await {
        Ok(Ok(body)) => Ok(Request::from_parts(head, body.to_bytes())),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(error)) => Err((StatusCode::BAD_REQUEST, error.to_string())),
        Err(_) => Err((
            StatusCode::REQUEST_TIMEOUT,
            "the body came too slowly".to_owned(),
        )),
    }
}
