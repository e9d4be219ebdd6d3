//! As much HTTP as the playground needs: one bounded request on each connection.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{Shutdown, TcpStream},
    time::Duration,
};

use serde_json::json;

const LARGEST_HEAD: u64 = 32 << 10;
const LARGEST_BODY: u64 = 256 << 10;
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Request {
    pub(super) method: String,
    /// Without its query.
    pub(super) path: String,
    pub(super) host: Option<String>,
    pub(super) origin: Option<String>,
    pub(super) body: Vec<u8>,
}

pub(super) struct Response {
    pub(super) status: &'static str,
    pub(super) media_type: &'static str,
    pub(super) body: Vec<u8>,
}

impl Response {
    pub(super) fn json(body: Vec<u8>) -> Self {
        Self {
            status: "200 OK",
            media_type: "application/json",
            body,
        }
    }

    pub(super) fn refusal(status: &'static str, cause: &str) -> Self {
        Self {
            status,
            ..Self::json(json!({"error": cause}).to_string().into())
        }
    }
}

/// Reads a request from `stream`, and writes what `answer` makes of it.
pub(super) fn exchange(
    mut stream: &TcpStream,
    answer: impl FnOnce(Request) -> Response,
) -> io::Result<()> {
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    let response = read(&mut BufReader::new(stream))?.map_or_else(|refusal| refusal, answer);
    let head = format!(
        "HTTP/1.1 {}\r\nContent-Type: {}\r\nContent-Length: {}\r\nConnection: close\r\n\
         Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\nX-Frame-Options: DENY\r\n\r\n",
        response.status,
        response.media_type,
        response.body.len(),
    );
    stream.write_all(&[head.as_bytes(), &response.body].concat())?;
    stream.shutdown(Shutdown::Write)?;
    // Closing with input unread would reset the connection, and the answer could be lost.
    io::copy(&mut stream.take(4 * LARGEST_BODY), &mut io::sink()).map(drop)
}

fn read(input: &mut impl BufRead) -> io::Result<Result<Request, Response>> {
    let refuse = |status, cause: &str| Ok(Err(Response::refusal(status, cause)));
    let (mut head, mut bounded) = (Vec::new(), input.take(LARGEST_HEAD));
    while bounded.read_until(b'\n', &mut head)? > b"\r\n".len() {}
    let mut headers = [httparse::EMPTY_HEADER; 100];
    let mut parsed = httparse::Request::new(&mut headers);
    if !parsed.parse(&head).is_ok_and(|it| it.is_complete()) {
        let cause = format!(
            "this is not an HTTP request with at most {} KiB of headers",
            LARGEST_HEAD >> 10
        );
        return refuse("400 Bad Request", &cause);
    }
    let header = |name| {
        let header = parsed
            .headers
            .iter()
            .find(|it| it.name.eq_ignore_ascii_case(name));
        header.map(|it| String::from_utf8_lossy(it.value).to_lowercase())
    };
    let length = match header("content-length").map_or(Ok(0), |it| it.parse()) {
        Ok(length @ ..=LARGEST_BODY) if header("transfer-encoding").is_none() => length,
        Ok(..=LARGEST_BODY) | Err(_) => {
            return refuse("411 Length Required", "give the body's Content-Length");
        }
        Ok(_) => {
            let cause = format!("a request may have {} KiB at most", LARGEST_BODY >> 10);
            return refuse("413 Content Too Large", &cause);
        }
    };
    let mut body = vec![0; length as usize];
    input.read_exact(&mut body)?;
    let target = parsed.path.unwrap_or_default();
    Ok(Ok(Request {
        method: parsed.method.unwrap_or_default().to_owned(),
        path: target.split_once('?').map_or(target, |it| it.0).to_owned(),
        host: header("host"),
        origin: header("origin"),
        body,
    }))
}
