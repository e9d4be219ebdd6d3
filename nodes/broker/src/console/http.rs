//! As much HTTP/1.1 as the console needs: one request on each connection, and who may make it.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use caplab_env::is_loopback;

use crate::config::Console;

/// The most bytes in a request, form included.
const REQUEST_LIMIT: usize = 32 << 10;
const HEADER_LIMIT: usize = 100;

pub(super) struct Request {
    pub(super) method: String,
    pub(super) path: String,
    /// The query of a GET, or the form of a POST.
    fields: Vec<(String, String)>,
    headers: Vec<(String, String)>,
}

impl Request {
    /// `None` while it is not all there.
    pub(super) fn parse(input: &[u8]) -> Result<Option<Request>, Response> {
        let too_large =
            || Response::text("413 Content Too Large", "a request may be at most 32 KiB");
        let malformed = |cause: &str| Response::text("400 Bad Request", cause);
        let mut headers = [httparse::EMPTY_HEADER; HEADER_LIMIT];
        let mut head = httparse::Request::new(&mut headers);
        let start = match head
            .parse(input)
            .map_err(|error| malformed(&error.to_string()))?
        {
            httparse::Status::Complete(start) => start,
            httparse::Status::Partial if input.len() > REQUEST_LIMIT => return Err(too_large()),
            httparse::Status::Partial => return Ok(None),
        };
        let target = head.path.unwrap_or_default();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let text = |it: &httparse::Header<'_>| {
            (
                it.name.to_ascii_lowercase(),
                String::from_utf8_lossy(it.value).into(),
            )
        };
        let mut request = Request {
            method: head.method.unwrap_or_default().into(),
            path: path.into(),
            fields: Vec::new(),
            headers: head.headers.iter().map(text).collect(),
        };
        if request.header("transfer-encoding").is_some() {
            return Err(Response::text(
                "411 Length Required",
                "send the form with a Content-Length",
            ));
        }
        let length = request
            .header("content-length")
            .map_or(Ok(0), str::parse::<usize>);
        let end =
            start.saturating_add(length.map_err(|_| malformed("Content-Length is not a number"))?);
        if end > REQUEST_LIMIT {
            return Err(too_large());
        }
        let Some(body) = input.get(start..end) else {
            return Ok(None);
        };
        let fields = if request.method == "POST" {
            body
        } else {
            query.as_bytes()
        };
        request.fields = form_urlencoded::parse(fields).into_owned().collect();
        Ok(Some(request))
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.trim())
    }

    pub(super) fn field<T: std::str::FromStr>(&self, name: &str) -> Result<T, Response> {
        let value = self
            .fields
            .iter()
            .find(|(key, _)| key == name)
            .and_then(|(_, value)| value.parse().ok());
        value.ok_or_else(|| {
            Response::text(
                "400 Bad Request",
                &format!("the field {name} is missing or malformed"),
            )
        })
    }

    /// Whether a browser asks for a page. A program gets its errors as plain text.
    pub(super) fn wants_page(&self) -> bool {
        let accepted = self.header("accept").unwrap_or_default();
        accepted.contains("text/html") && !self.path.starts_with("/api/") && self.path != "/health"
    }

    pub(super) fn authorize(&self, console: &Console) -> Result<(), Response> {
        let host = self.header("host").unwrap_or_default();
        if console.access.has_users() {
            let known = |(user, password): (String, String)| {
                !user.is_empty() && console.access.admits(Some(&user), Some(&password))
            };
            if !self.credentials().is_some_and(known) {
                let response = Response::text(
                    "401 Unauthorized",
                    "the console needs a user name and a password",
                );
                return Err(response.with(
                    "WWW-Authenticate",
                    "Basic realm=\"caplab\", charset=\"UTF-8\"",
                ));
            }
        } else if !is_own_name(host, console.address.host()) {
            // Another site's page can reach loopback by pointing its own name there.
            return Err(Response::text(
                "403 Forbidden",
                "without users, the console answers only to localhost",
            ));
        }
        let own_origin = |origin: &str| {
            origin
                .split_once("://")
                .is_some_and(|(_, name)| name == host)
        };
        let own_site = |site: &str| matches!(site, "same-origin" | "none");
        let foreign = !self.header("origin").is_none_or(own_origin)
            || !self.header("sec-fetch-site").is_none_or(own_site);
        if self.method == "POST" && foreign {
            return Err(Response::text(
                "403 Forbidden",
                "a page from another origin may change nothing",
            ));
        }
        Ok(())
    }

    fn credentials(&self) -> Option<(String, String)> {
        let (_, encoded) = self
            .header("authorization")?
            .split_once(' ')
            .filter(|it| it.0.eq_ignore_ascii_case("basic"))?;
        let pair = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
        pair.split_once(':')
            .map(|(user, password)| (user.into(), password.into()))
    }
}

fn is_own_name(host: &str, own: &str) -> bool {
    let name = match host.strip_prefix('[') {
        Some(bracketed) => bracketed.split(']').next(),
        None => host.split(':').next(),
    };
    name.is_some_and(|name| name == own || is_loopback(name))
}

#[derive(Debug)]
pub(super) struct Response {
    status: &'static str,
    content_type: &'static str,
    headers: String,
    body: String,
}

impl Response {
    pub(super) fn new(status: &'static str, content_type: &'static str, body: String) -> Self {
        Response {
            status,
            content_type,
            headers: String::new(),
            body,
        }
    }

    pub(super) fn ok(content_type: &'static str, body: impl Into<String>) -> Self {
        Response::new("200 OK", content_type, body.into())
    }

    pub(super) fn text(status: &'static str, text: &str) -> Self {
        Response::new(status, "text/plain", format!("{text}\n"))
    }

    pub(super) fn json(value: &impl serde::Serialize) -> Self {
        Response::ok(
            "application/json",
            serde_json::to_string(value).expect("reports serialise") + "\n",
        )
    }

    /// If this is an error in plain text, the page that `draw` makes of its status and its text takes the text's place.
    pub(super) fn or_page(mut self, draw: impl FnOnce(&str, &str) -> String) -> Self {
        if self.status.starts_with(['4', '5']) && self.content_type == "text/plain" {
            self.body = draw(self.status, self.body.trim_end());
            self.content_type = "text/html";
        }
        self
    }

    /// `value` is a constant, or has been percent-encoded.
    pub(super) fn with(mut self, name: &str, value: &str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }

    pub(super) fn encode(&self) -> Bytes {
        let Response {
            status,
            content_type,
            headers,
            body,
        } = self;
        let length = body.len();
        format!(
            "HTTP/1.1 {status}\r\nContent-Type: {content_type}; charset=utf-8\r\n\
             {headers}Content-Length: {length}\r\nConnection: close\r\n\
             Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n\
             Content-Security-Policy: default-src 'none'; style-src 'self'; form-action 'self'; \
             frame-ancestors 'none'\r\n\r\n{body}"
        )
        .into()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::config::Access;

    fn status(access: &Access, method: &str, headers: &str) -> &'static str {
        let console = Console::new("127.0.0.1:8161".parse().unwrap(), access.clone());
        let request =
            Request::parse(format!("{method} / HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes());
        let outcome = request.and_then(|request| request.unwrap().authorize(&console));
        outcome.map_or_else(|response| &response.status[..3], |()| "200")
    }

    #[test]
    fn only_the_own_origin_may_change_anything() {
        for (method, headers, expected) in [
            ("POST", "Host: localhost:8161", "200"),
            (
                "POST",
                "Host: [::1]:8161\r\nOrigin: http://[::1]:8161",
                "200",
            ),
            (
                "POST",
                "Host: localhost:8161\r\nOrigin: http://localhost:9000",
                "403",
            ),
            ("POST", "Host: localhost:8161\r\nOrigin: null", "403"),
            (
                "POST",
                "Host: localhost:8161\r\nSec-Fetch-Site: same-site",
                "403",
            ),
            ("GET", "Host: other.example:8161", "403"),
            (
                "POST",
                "Host: localhost\r\nContent-Length: 18446744073709551615",
                "413",
            ),
        ] {
            assert_eq!(
                status(&Access::default(), method, headers),
                expected,
                "{headers}"
            );
        }
    }

    #[test]
    fn with_users_nobody_is_anonymous() {
        let access = Access::users(vec![("ada".into(), "a:b".into())], true);
        let basic = |pair: &str| {
            format!(
                "Host: mq\r\nAuthorization: Basic {}",
                BASE64_STANDARD.encode(pair)
            )
        };
        assert_eq!(status(&access, "GET", &basic("ada:a:b")), "200");
        for headers in [basic("ada:a"), basic(":"), "Host: localhost".into()] {
            assert_eq!(status(&access, "GET", &headers), "401");
        }
    }

    proptest! {
        #![proptest_config(crate::tests::seeded())]

        #[test]
        fn a_request_is_whole_only_at_its_last_byte(value in "\\PC{0,20}", cut in any::<prop::sample::Index>()) {
            let form = form_urlencoded::Serializer::new(String::new()).append_pair("name", &value).finish();
            let bytes = format!("POST /purge HTTP/1.1\r\nContent-Length: {}\r\n\r\n{form}", form.len()).into_bytes();
            prop_assert!(Request::parse(&bytes[..cut.index(bytes.len())]).unwrap().is_none());
            prop_assert_eq!(Request::parse(&bytes).unwrap().unwrap().field::<String>("name").unwrap(), value);
        }
    }
}
