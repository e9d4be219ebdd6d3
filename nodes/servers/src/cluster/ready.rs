//! Whether a cluster serves, which is asked as a client would ask it.
//!
//! A role would not tell: a broker is master before its ports are open, a broker of the stream may not
//! know its peers yet, and an agent has no role.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::Duration,
};

use bytes::BytesMut;
use caplab_agent::Operator;
use caplab_env::{Address, real};
use caplab_kafka::{
    messages::{MetadataRequest, MetadataResponse},
    wire,
};

use super::{Cluster, Port};
use crate::Role;

impl Cluster {
    /// Whether clients of `role` would be served now.
    pub fn serves(&self, role: Role) -> bool {
        match role {
            Role::Coordinator => self
                .hosts()
                .all(|host| self.answers(host, Port::Coordinator, "srvr", "Mode: ")),
            Role::Broker => {
                let says = |host, word| {
                    self.answers(host, Port::Console, "GET /health HTTP/1.0\r\n\r\n", word)
                };
                self.hosts().all(|host| says(host, "200 OK"))
                    && self.hosts().any(|host| says(host, "\nmaster"))
            }
            Role::Kv => {
                let is = |host, role| self.answers(host, Port::Kv, "INFO\r\nQUIT\r\n", role);
                let roles = ["role:peer", "role:follower", "role:leader"];
                self.hosts()
                    .all(|host| roles.iter().any(|role| is(host, role)))
                    && (self.kv_is_leaderless || self.hosts().any(|host| is(host, "role:leader")))
            }
            Role::Agent => self.agents_are_alive(),
            Role::Analytics => {
                // The first worker to take a partition writes this.
                let config = self.analytics_config();
                let key = caplab_analytics::Keys::new(&config.name).catalog();
                let request = format!("GET {key}\r\nQUIT\r\n");
                let window = format!("\"window_s\":{},", config.window.as_secs());
                self.hosts()
                    .any(|host| self.answers(host, Port::Kv, &request, &window))
            }
            Role::Stream => self.hosts().all(|host| {
                brokers_known_to(&self.address(host, Port::Stream)) == Some(self.hosts.into())
            }),
        }
    }

    fn agents_are_alive(&self) -> bool {
        let control = self.control();
        let table = async move |env| {
            let mut operator = Operator::new(&env, control);
            let table = operator.table().await;
            operator.close().await;
            table.ok()
        };
        // On a thread of its own, since the caller may be in a runtime.
        let rows = std::thread::spawn(|| real::run(table).ok()?).join();
        let rows = rows.ok().flatten().unwrap_or_default();
        let is_alive = |name: String| rows.iter().any(|row| row.agent == name && row.agent_alive);
        self.hosts()
            .all(|host| is_alive(format!("{}-{host}", Role::Agent)))
    }

    /// Whether the reply to `request`, up to the server's close, holds `expected`.
    fn answers(&self, host: u16, port: Port, request: &str, expected: &str) -> bool {
        let ask = || {
            let mut stream = TcpStream::connect(self.address(host, port).to_string())?;
            stream.set_read_timeout(Some(Duration::from_secs(1)))?;
            stream.write_all(request.as_bytes())?;
            std::io::read_to_string(stream.take(1 << 16))
        };
        ask().is_ok_and(|reply| reply.contains(expected))
    }
}

/// How many brokers the one at `address` knows of, once it also knows their controller.
fn brokers_known_to(address: &Address) -> Option<usize> {
    const VERSION: i16 = 1;
    let mut stream = TcpStream::connect((address.host(), address.port())).ok()?;
    stream.set_read_timeout(Some(Duration::from_secs(1))).ok()?;
    let mut bytes = BytesMut::new();
    let request = MetadataRequest::default().with_topics(Some(Vec::new()));
    wire::put_request(&mut bytes, 0, &wire::text("caplabd"), VERSION, &request).ok()?;
    stream.write_all(&bytes.split()).ok()?;
    let mut piece = [0; 1 << 10];
    let frame = loop {
        if let Some(frame) = wire::take_frame(&mut bytes, 1 << 16).ok()? {
            break frame;
        }
        let length = stream.read(&mut piece).ok().filter(|&it| it > 0)?;
        bytes.extend_from_slice(&piece[..length]);
    };
    let (_, cluster): (_, MetadataResponse) = wire::decode_response(frame, VERSION).ok()?;
    (cluster.controller_id.0 >= 0).then_some(cluster.brokers.len())
}
