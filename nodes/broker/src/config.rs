//! A broker's settings.

use std::time::Duration;

use caplab_env::Address;

/// Everything that [`run`](crate::run) needs.
#[derive(Clone, Debug)]
pub struct Config {
    /// The name that clients and the console are told.
    pub name: String,
    /// The replicated store under the broker.
    pub store: caplab_store::Config,
    /// The ports that are open while this broker is the master.
    pub connectors: Vec<Connector>,
    /// Who may connect.
    pub access: Access,
    /// The web console, which is open on slaves too.
    pub console: Option<Console>,
    /// How much the broker holds before it pushes back.
    pub limits: Limits,
}

impl Config {
    /// A broker on `store` that is open to all and has no port yet.
    pub fn new(store: caplab_store::Config) -> Self {
        Config {
            name: "localhost".into(),
            store,
            connectors: Vec::new(),
            access: Access::default(),
            console: None,
            limits: Limits::default(),
        }
    }
}

/// What a port speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// STOMP 1.0 to 1.2.
    Stomp,
    /// OpenWire, for ActiveMQ's JMS client.
    OpenWire,
}

/// A port for clients.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Connector {
    /// What it speaks.
    pub protocol: Protocol,
    /// Where it listens.
    pub address: Address,
    /// Further connections are closed at once.
    pub max_connections: usize,
    /// The largest STOMP body or OpenWire frame.
    pub max_frame_bytes: usize,
}

impl Connector {
    /// The largest value of `max_frame_bytes`.
    pub const FRAME_BYTES_LIMIT: usize = 200 << 20;

    /// A port with ActiveMQ's usual limits: 1,000 connections and 100 MiB.
    pub fn new(protocol: Protocol, address: Address) -> Self {
        Connector {
            protocol,
            address,
            max_connections: 1000,
            max_frame_bytes: 100 << 20,
        }
    }
}

/// The web console's port.
#[derive(Clone, Debug)]
pub struct Console {
    /// Where it listens.
    pub address: Address,
    /// Who may use it. Where there are users, it admits no anonymous visitor.
    pub access: Access,
    /// Whether the broker, as master, tells the others of it, so that their consoles link to it.
    pub is_advertised: bool,
}

impl Console {
    /// A console with these fields, which is not advertised.
    pub fn new(address: Address, access: Access) -> Self {
        Console {
            address,
            access,
            is_advertised: false,
        }
    }
}

/// Who may connect. The default admits everyone, whatever password they give.
#[derive(Clone, Default)]
pub struct Access {
    users: Option<Vec<(String, String)>>,
    anonymous: bool,
}

impl Access {
    /// Admits these pairs of name and password, and if `anonymous` also clients that give no name.
    pub fn users(users: Vec<(String, String)>, anonymous: bool) -> Self {
        Access {
            users: Some(users),
            anonymous,
        }
    }

    /// Whether any password is ever checked.
    pub fn has_users(&self) -> bool {
        self.users.is_some()
    }

    fn is_open(&self) -> bool {
        self.users.is_none() || self.anonymous
    }

    pub(crate) fn admits(&self, name: Option<&str>, password: Option<&str>) -> bool {
        let (Some(users), Some(name)) = (&self.users, name.filter(|name| !name.is_empty())) else {
            return self.is_open();
        };
        let given = password.unwrap_or_default().as_bytes();
        users.iter().any(|(user, secret)| {
            user == name && constant_time_eq::constant_time_eq(secret.as_bytes(), given)
        })
    }
}

impl std::fmt::Debug for Access {
    /// Leaves out the passwords.
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Access")
            .field("open", &self.is_open())
            .finish_non_exhaustive()
    }
}

/// The sizes at which the broker pushes back or tidies up.
#[derive(Clone, Debug)]
pub struct Limits {
    /// Producers wait while messages that exist only in memory take more than this.
    pub memory_bytes: usize,
    /// Producers wait while the stored messages take more than this.
    pub backlog_bytes: u64,
    /// Persistent sends are refused before the disk's free space falls far below this, or on a small
    /// disk below a third of the backlog. The rest is for acknowledgements and checkpoints.
    pub disk_reserve_bytes: u64,
    /// How much one connection may have on its way to the store, and on its way out.
    pub window_bytes: usize,
    /// How much one connection may hold in open transactions.
    pub transaction_bytes: usize,
    /// Pairs of a topic pattern, such as `prices.>`, and how many messages a non-durable subscriber may
    /// have waiting beyond its prefetch before the oldest are dropped. The longest matching pattern applies.
    pub pending_messages: Vec<(String, Option<usize>)>,
    /// How much consumed journal an old message may keep alive before it is copied forward.
    pub compaction_bytes: u64,
    /// How often messages that nobody reads are checked for expiry.
    pub expiry_period: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Limits {
            memory_bytes: 64 << 20,
            backlog_bytes: u64::MAX,
            disk_reserve_bytes: 256 << 20,
            window_bytes: 256 << 10,
            transaction_bytes: 128 << 20,
            pending_messages: Vec::new(),
            compaction_bytes: 128 << 20,
            expiry_period: Duration::from_secs(30),
        }
    }
}
