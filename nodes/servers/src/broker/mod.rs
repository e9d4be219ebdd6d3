//! The broker as a server, with ActiveMQ's `activemq.xml`, and the properties files and the
//! `jetty.xml` that it names.
//!
//! A setting that the broker lacks gets one warning, unless running without it would be less safe
//! or less secure than the file asks: then the file is refused.

mod console;
mod document;
mod placeholders;
mod serve;
mod store;
#[cfg(test)]
mod tests;
mod unimplemented;
mod values;
mod write;
mod xml;

use std::path::Path;

use caplab_broker::{Access, Config, Connector, Limits, Protocol};
use caplab_env::Address;

use self::{
    document::{Document, Element},
    placeholders::Placeholders,
    values::number,
};
use crate::{
    Remark,
    files::{Loaded, Source},
};

/// An `activemq.xml` that has been read.
#[derive(Debug)]
pub struct ActiveMqXml {
    /// What it says.
    config: Config,
    /// Each port that the file names, with its line and what it is for.
    ports: Vec<(Address, Remark)>,
    /// Which ports are narrowed because the file names no interface, and how to widen them.
    notices: Vec<String>,
}

#[derive(Default)]
struct Reader {
    warnings: Vec<Remark>,
    notices: Vec<String>,
    ports: Vec<(Address, Remark)>,
}

impl ActiveMqXml {
    /// Reads the file and those that it names. Changes nothing on disk.
    pub(crate) fn read(path: &Path) -> Result<Loaded<Self>, Remark> {
        let source = Source::read(path)?;
        let absolute =
            std::path::absolute(path).map_err(|error| source.remark(None, error.to_string()))?;
        let directory = absolute.parent().unwrap_or(&absolute);
        let document = Document::parse(&source, Placeholders::new(directory))?;
        Placeholders::load(&document, directory)?;
        let root = document.root();
        let broker = if root.name() == "broker" {
            Some(root)
        } else {
            root.one(&["broker"])?
        };
        let broker = broker.ok_or_else(|| root.remark("there is no <broker> element"))?;
        let mut reader = Reader::default();
        let name = broker.get("brokerName", values::text)?;
        let name = name.unwrap_or_else(|| "localhost".into());
        let mut config = Config::new(reader.store(broker, &name)?);
        config.name = name;
        config.connectors = reader.connectors(broker)?;
        config.access = access(broker)?;
        read_limits(broker, &mut config.limits)?;
        reader.console(&document, directory, &mut config)?;
        reader.dismiss_spring(root, broker);
        let Reader {
            mut warnings,
            notices,
            ports,
        } = reader;
        document.finish(&mut warnings)?;
        warnings.sort_by_key(|warning| warning.line);
        Ok(Loaded {
            config: Self {
                config,
                ports,
                notices,
            },
            warnings,
        })
    }
}

impl Reader {
    fn connectors(&mut self, broker: Element<'_, '_>) -> Result<Vec<Connector>, Remark> {
        let mut connectors = Vec::new();
        for element in broker.all(&["transportConnectors", "transportConnector"]) {
            element.verbatim("name")?;
            let uri = element
                .get("uri", values::uri)?
                .ok_or_else(|| element.remark("a transportConnector needs a uri"))?;
            let remark = |message: String| element.remark_on("uri", message);
            let protocol = match uri.scheme.as_str() {
                "tcp" | "nio" => Protocol::OpenWire,
                "stomp" | "stomp+nio" => Protocol::Stomp,
                scheme if scheme.contains("ssl") || matches!(scheme, "https" | "wss") => {
                    return Err(remark(format!(
                        "{scheme}:// is not implemented, and without it nothing is encrypted"
                    )));
                }
                scheme => {
                    self.warnings.push(remark(format!(
                        "{scheme}:// is not implemented, and its port stays closed"
                    )));
                    element.dismiss();
                    continue;
                }
            };
            let mut connector = Connector::new(protocol, uri.address);
            for (name, value) in &uri.options {
                let read = |most| {
                    number(1..=most)(value)
                        .map_err(|cause| remark(format!("{name} is \"{value}\": {cause}")))
                };
                match name.as_str() {
                    "maximumConnections" => connector.max_connections = read(i32::MAX as usize)?,
                    "wireFormat.maxFrameSize" => {
                        connector.max_frame_bytes = read(Connector::FRAME_BYTES_LIMIT)?
                    }
                    _ => self.warnings.push(remark(format!(
                        "the option {name} is not implemented, and is ignored"
                    ))),
                }
            }
            self.ports.push((
                connector.address.clone(),
                remark(format!("the {} port", uri.scheme)),
            ));
            connectors.push(connector);
        }
        if connectors.is_empty() {
            return Err(broker.remark(
                "no client could connect: add a transportConnector for tcp:// or stomp://",
            ));
        }
        Ok(connectors)
    }

    /// Spring's shutdown hook does what SIGTERM does here. Other beans and imports are named whole.
    fn dismiss_spring(&mut self, root: Element<'_, '_>, broker: Element<'_, '_>) {
        let is_read = |it: &Element<'_, '_>| {
            it.raw("id") == "jettyPort"
                || it.raw("resource").ends_with("jetty.xml")
                || ["PlaceholderConfigurer", "SpringContextHook"]
                    .iter()
                    .any(|class| it.raw("class").ends_with(class))
        };
        for element in [
            root.all(&["bean"]),
            root.all(&["import"]),
            broker.all(&["shutdownHooks", "bean"]),
        ]
        .concat()
        {
            element.dismiss();
            if !is_read(&element) {
                let (kind, name) = (
                    element.name(),
                    [element.raw("class"), element.raw("resource")].concat(),
                );
                self.warnings.push(element.remark(format!(
                    "the {kind} {name} is not implemented, and is ignored"
                )));
            }
        }
    }
}

fn access(broker: Element<'_, '_>) -> Result<Access, Remark> {
    let Some(plugin) = broker.one(&["plugins", "simpleAuthenticationPlugin"])? else {
        return Ok(Access::default());
    };
    let mut users = Vec::new();
    for user in plugin.all(&["users", "authenticationUser"]) {
        // Groups matter only to the authorization plugin, which is refused.
        user.verbatim("groups")?;
        let pair = user
            .get("username", values::text)?
            .zip(user.verbatim("password")?);
        users.push(
            pair.ok_or_else(|| {
                user.remark("an authenticationUser needs a username and a password")
            })?,
        );
    }
    Ok(Access::users(
        users,
        plugin
            .get("anonymousAccessAllowed", values::flag)?
            .unwrap_or(false),
    ))
}

fn read_limits(broker: Element<'_, '_>, limits: &mut Limits) -> Result<(), Remark> {
    for entry in broker.all(&[
        "destinationPolicy",
        "policyMap",
        "policyEntries",
        "policyEntry",
    ]) {
        entry.verbatim("queue")?;
        let Some(topic) = entry.get("topic", values::text)? else {
            continue;
        };
        if let Some(strategy) = entry.one(&[
            "pendingMessageLimitStrategy",
            "constantPendingMessageLimitStrategy",
        ])? {
            let limit = strategy.get("limit", number(-1..=i32::MAX))?.unwrap_or(-1);
            limits.pending_messages.push((topic, limit.try_into().ok()));
        }
    }
    // 0 stands for no limit.
    let limit = |name| match broker.one(&["systemUsage", "systemUsage", name, name])? {
        Some(usage) => Ok::<_, Remark>(
            usage
                .get("limit", values::size)?
                .map(|bytes| if bytes == 0 { u64::MAX } else { bytes }),
        ),
        None => Ok(None),
    };
    limits.memory_bytes = limit("memoryUsage")?.map_or(limits.memory_bytes, |bytes| {
        bytes.try_into().unwrap_or(usize::MAX)
    });
    limits.backlog_bytes = limit("storeUsage")?.unwrap_or(limits.backlog_bytes);
    Ok(())
}
