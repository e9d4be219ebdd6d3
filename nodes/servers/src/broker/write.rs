//! Writes an `activemq.xml`.

use caplab_broker::{Config, Protocol};
use quick_xml::escape::escape;

use super::ActiveMqXml;
use crate::Error;

impl ActiveMqXml {
    /// The text of a file for `config`, which must have no users. The sizes that ActiveMQ has no
    /// setting for are left out.
    pub fn write(config: &Config) -> Result<String, Error> {
        let Config {
            name,
            store,
            limits,
            ..
        } = config;
        if config.access.has_users() {
            return Err(Error::Usage(
                "a broker's users cannot be written to a file".into(),
            ));
        }
        let directory = crate::files::utf8(&store.directory)?;
        let coordinators: Vec<_> = store.coordinators.iter().map(ToString::to_string).collect();
        let attributes = [
            ("directory", Some(directory.to_owned())),
            ("replicas", Some(store.replicas.to_string())),
            ("sync", Some(store.sync.to_string())),
            (
                "bind",
                (!store.also_on_loopback).then(|| format!("tcp://{}", store.bind)),
            ),
            ("hostname", store.hostname.clone()),
            ("weight", Some(store.weight.to_string())),
            (
                "securityToken",
                Some(store.security_token.clone()).filter(|it| !it.is_empty()),
            ),
            ("zkAddress", Some(coordinators.join(","))),
            ("zkPath", Some(store.path.clone())),
            ("zkPassword", store.coordinator_password.clone()),
            (
                "zkSessionTimeout",
                Some(format!("{}ms", store.session_timeout.as_millis())),
            ),
        ];
        let attribute = |(name, value): (&str, Option<String>)| {
            Some(format!("\n        {name}=\"{}\"", escape(value?)))
        };
        let attributes: String = attributes.into_iter().filter_map(attribute).collect();
        let adapter = match store.is_standalone() {
            true => format!("<kahaDB directory=\"{}\"/>", escape(directory)),
            false => format!("<replicatedLevelDB{attributes}/>"),
        };
        let mut lines = vec![
            r#"<beans xmlns="http://www.springframework.org/schema/beans">"#.into(),
            format!(
                r#"  <broker xmlns="http://activemq.apache.org/schema/core" brokerName="{}">"#,
                escape(name)
            ),
            format!("    <persistenceAdapter>\n      {adapter}\n    </persistenceAdapter>"),
            "    <transportConnectors>".into(),
        ];
        for connector in &config.connectors {
            let scheme = if connector.protocol == Protocol::Stomp {
                "stomp"
            } else {
                "tcp"
            };
            let (address, connections, bytes) = (
                &connector.address,
                connector.max_connections,
                connector.max_frame_bytes,
            );
            let uri = format!(
                "{scheme}://{address}?maximumConnections={connections}&wireFormat.maxFrameSize={bytes}"
            );
            lines.push(format!(
                r#"      <transportConnector uri="{}"/>"#,
                escape(uri)
            ));
        }
        lines.push("    </transportConnectors>".into());
        for (topic, limit) in &limits.pending_messages {
            let limit = limit.map_or(-1, |limit| limit as i64);
            lines.push(format!(
                r#"    <destinationPolicy><policyMap><policyEntries><policyEntry topic="{}">
      <pendingMessageLimitStrategy><constantPendingMessageLimitStrategy limit="{limit}"/></pendingMessageLimitStrategy>
    </policyEntry></policyEntries></policyMap></destinationPolicy>"#,
                escape(topic)
            ));
        }
        lines.push("    <systemUsage><systemUsage>".into());
        let backlog = Some(limits.backlog_bytes).filter(|it| *it < u64::MAX);
        for (usage, limit) in [
            ("memoryUsage", Some(limits.memory_bytes as u64)),
            ("storeUsage", backlog),
        ] {
            lines
                .extend(limit.map(|limit| {
                    format!(r#"      <{usage}><{usage} limit="{limit}"/></{usage}>"#)
                }));
        }
        lines.push("    </systemUsage></systemUsage>\n  </broker>".into());
        lines.extend(config.console.iter().map(|console| {
            format!(
                r#"  <bean id="jettyPort" class="org.apache.activemq.web.WebConsolePort">
    <property name="host" value="{}"/>
    <property name="port" value="{}"/>
  </bean>"#,
                escape(console.address.host()),
                console.address.port()
            )
        }));
        Ok(lines.join("\n") + "\n</beans>\n")
    }
}
