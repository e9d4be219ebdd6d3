use std::{net::TcpListener, time::Duration};

use caplab_store::SyncMode;

use super::*;

const FILE: &str = r#"<beans xmlns="http://www.springframework.org/schema/beans">
  <bean class="org.springframework.beans.factory.config.PropertyPlaceholderConfigurer">
    <property name="locations"><value>file:${activemq.conf}/credentials.properties</value></property>
  </bean>
  <broker xmlns="http://activemq.apache.org/schema/core" brokerName="${name}" dataDirectory="${activemq.data}">
    <persistenceAdapter>
      <replicatedLevelDB directory="~/mq" replicas="3" bind="tcp://127.0.0.1:0"
                         zkAddress="127.0.0.1:2181, 127.0.0.2" sync="quorum_disk" hostname="127.0.0.2"/>
    </persistenceAdapter>
    <transportConnectors>
      <transportConnector name="a" uri="nio://127.0.0.1:61616?maximumConnections=7&amp;wireFormat.maxFrameSize=4096"/>
    </transportConnectors>
    <!-- more -->
  </broker>
  <import resource="jetty.xml"/>
</beans>
"#;

fn read_with(text: &str, others: &[(&str, &str)]) -> Result<Loaded<ActiveMqXml>, Remark> {
    let directory = tempfile::tempdir().unwrap();
    let own = [
        ("activemq.xml", text),
        ("credentials.properties", "name=mq\nloop=${loop}\n"),
    ];
    for (name, text) in own.iter().chain(others) {
        std::fs::write(directory.path().join(name), text).unwrap();
    }
    ActiveMqXml::read(&directory.path().join("activemq.xml"))
}

fn changed(old: &str, new: &str) -> Result<Loaded<ActiveMqXml>, Remark> {
    assert!(FILE.contains(old), "{old}");
    read_with(&FILE.replace(old, new), &[])
}

#[test]
fn a_file_reads_the_same_however_it_was_saved_and_after_it_is_written() {
    let Loaded {
        config: ActiveMqXml { config, .. },
        warnings,
    } = read_with(FILE, &[]).unwrap();
    assert_eq!(warnings, []);
    assert_eq!(
        (&*config.name, config.connectors[0].max_connections),
        ("mq", 7)
    );
    assert_eq!(
        config.store.directory,
        std::env::home_dir().unwrap().join("mq")
    );
    assert_eq!(config.store.coordinators[1].to_string(), "127.0.0.2:2181");
    assert_eq!(
        config.console.as_ref().unwrap().address.to_string(),
        "127.0.0.2:8161"
    );
    for text in [
        format!("\u{feff}{}", FILE.replace('\n', "\r\n")),
        format!("\n  <?xml version=\"1.0\"?>\n<!DOCTYPE beans>\n{FILE}"),
        FILE.replace("credentials.", "credentials<!-- a -->."),
        ActiveMqXml::write(&config).unwrap(),
    ] {
        assert_eq!(
            format!("{:?}", read_with(&text, &[]).unwrap().config.config),
            format!("{config:?}")
        );
    }
}

#[test]
fn each_mistake_is_named_with_its_line() {
    for (old, new, line, cause) in [
        ("replicas=\"3\"", "replicas=”3”", 7, "curly quote"),
        ("replicas=\"3\"", "replicas=\"3”", 7, "curly quote"),
        ("127.0.0.1:0\"", "127.0.0.1:0”", 7, "curly quote"),
        ("&amp;", "&", 11, "&amp;"),
        ("replicas=\"3\"", "replicas=\"three\"", 7, "whole number"),
        ("quorum_disk", "quorum", 8, "not a sync mode"),
        ("sync=", "synk=", 8, "did you mean sync?"),
        (
            "hostname=\"127.0.0.2\"",
            "hostname=\"0.0.0.0\"",
            8,
            "set hostname",
        ),
        ("${name}", "${nobody.set.this}", 5, "no properties file"),
        ("${name}", "${loop}", 5, "refers to itself"),
        ("credentials.", "missing.", 3, "does not exist"),
        (
            "replicatedLevelDB",
            "jdbcPersistenceAdapter",
            6,
            "the only stores",
        ),
        ("<!-- more -->", "<replicatedLevelDB/>", 13, "belongs in"),
        ("<!-- more -->", "<persistenceFactory/>", 13, "belongs in"),
        (
            "brokerName",
            "persistenceAdapter=\"#a\" brokerName",
            5,
            "belongs in",
        ),
        (
            "brokerName",
            "plugins=\"#a\" brokerName",
            5,
            "would not run",
        ),
        (
            "hostname=\"127.0.0.2\"/>",
            "><securityToken>a</securityToken></replicatedLevelDB>",
            8,
            "other form",
        ),
        ("nio:", "nio+ssl:", 11, "encrypted"),
        (
            "<!-- more -->",
            "<plugins><authorizationPlugin/></plugins>",
            13,
            "every destination",
        ),
        (
            "<!-- more -->",
            "<plugins><jaasAuthenticationPlugin/></plugins>",
            13,
            "jaasAuthenticationPlugin",
        ),
        (
            "<!-- more -->",
            "<simpleAuthenticationPlugin/>",
            13,
            "belongs in",
        ),
        (
            "<!-- more -->",
            "<networkConnectors><networkConnector/></networkConnectors>",
            13,
            "other brokers",
        ),
        ("</beans>", "", 15, "ends before"),
        ("</broker>", "", 16, "'broker'"),
        ("<beans ", "\n\n<beans a ", 3, "not well-formed"),
        ("sync=", "\u{a0}sync=", 8, "retype"),
    ] {
        let remark = changed(old, new).unwrap_err();
        assert!(
            remark.line == Some(line) && remark.message.contains(cause),
            "{new}: {remark}"
        );
    }
    assert!(
        read_with(&"<a>".repeat(300_000), &[])
            .unwrap_err()
            .message
            .contains("ends before")
    );
}

#[test]
fn what_is_ignored_or_risky_gets_one_warning() {
    for (old, new, named) in [
        (
            "<!-- more -->",
            "<managementContext><a/></managementContext><managementContext/>",
            "<managementContext>",
        ),
        ("brokerName", "useJmx=\"true\" brokerName", "useJmx"),
        (
            "</transportConnectors>",
            "<transportConnector uri=\"mqtt://127.0.0.1:1\"/></transportConnectors>",
            "mqtt",
        ),
        (
            "quorum_disk",
            "quorum_mem",
            "quorum_mem: acknowledged messages can be lost",
        ),
    ] {
        let warnings = changed(old, new).unwrap().warnings;
        assert!(
            matches!(&warnings[..], [only] if only.message.contains(named)),
            "{warnings:?}"
        );
    }
}

#[test]
fn what_is_left_out_is_safe() {
    let read = |old, new| changed(old, new).unwrap();
    let file = read(" sync=\"quorum_disk\"", "");
    assert_eq!(file.config.config.store.sync, SyncMode::QuorumDisk);
    assert_eq!(file.warnings, []);

    let bind = "bind=\"tcp://127.0.0.1:0\"";
    let port = |file: &ActiveMqXml| {
        let store = &file.config.store;
        let is_told = file.notices.iter().any(|it| it.contains("bind="));
        (store.bind.to_string(), store.also_on_loopback, is_told)
    };
    let narrow = read(bind, "").config;
    assert_eq!(port(&narrow), ("127.0.0.2:61619".into(), true, true));
    let again = read_with(&ActiveMqXml::write(&narrow.config).unwrap(), &[]);
    assert_eq!(port(&again.unwrap().config), port(&narrow));
    let guarded = read(bind, "securityToken=\"a\"").config;
    assert_eq!(port(&guarded), ("0.0.0.0:61619".into(), false, false));
}

#[test]
fn kahadb_or_no_store_is_a_standalone_broker_unless_activemq_has_data_there() {
    let data = tempfile::tempdir().unwrap();
    let read = |adapter: &str| {
        let text = format!(
            r#"<broker brokerName="a b" dataDirectory="{0}">{1}<transportConnectors>
            <transportConnector uri="tcp://127.0.0.1:1"/></transportConnectors></broker>"#,
            data.path().display(),
            adapter.replace("DATA", data.path().to_str().unwrap()),
        );
        read_with(&text, &[]).map(|it| it.config.config.store)
    };
    let named = "<persistenceAdapter><kahaDB directory=\"DATA/k\"/></persistenceAdapter>";
    for (adapter, folder) in [("", "a_b/KahaDB"), (named, "k")] {
        let store = read(adapter).unwrap();
        assert!(store.is_standalone() && store.sync == SyncMode::QuorumDisk);
        assert_eq!(store.directory, data.path().join(folder));
        std::fs::create_dir_all(&store.directory).unwrap();
        std::fs::write(store.directory.join("db-1.log"), "").unwrap();
        assert!(read(adapter).unwrap_err().message.contains("KahaDB data"));
    }
}

#[test]
fn values_read_as_in_activemq() {
    assert_eq!(
        values::sync("local_mem, QUORUM_MEM"),
        Ok(SyncMode::QuorumMem)
    );
    assert_eq!(
        values::sync("local_disk,remote_mem"),
        Ok(SyncMode::QuorumDisk)
    );
    assert_eq!(
        [values::size("2 GB"), values::size("3k")],
        [Ok(2 << 30), Ok(3 << 10)]
    );
    let config = changed("replicas", "zkSessionTmeout=\"5s\" replicas")
        .unwrap()
        .config
        .config;
    assert_eq!(config.store.session_timeout, Duration::from_secs(5));
}

#[test]
fn the_console_leaves_loopback_only_with_users() {
    let port = r#"<bean id="jettyPort"><property name="host" value="192.0.2.1"/></bean>"#;
    let login = r#"<bean class="HashLoginService"><property name="config" value="${activemq.conf}/realm"/></bean>
        <bean><property name="authenticate" value="true"/></bean>"#;
    let read = |beans: &str| {
        read_with(
            FILE,
            &[
                ("jetty.xml", &format!("<beans>{beans}</beans>")),
                ("realm", "a: b, admin"),
            ],
        )
    };
    assert!(
        read(port)
            .unwrap_err()
            .message
            .contains("only if there are users")
    );
    let closed = read(&[port, &login.replace("Hash", "JAAS")].concat()).unwrap();
    assert!(closed.config.config.console.is_none() && closed.warnings.len() == 1);
    assert!(
        read(&[port, login].concat())
            .unwrap()
            .config
            .config
            .console
            .unwrap()
            .access
            .has_users()
    );
}

#[test]
fn a_port_in_use_is_named_with_its_line() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let file = changed("127.0.0.1:61616", &taken.local_addr().unwrap().to_string())
        .unwrap()
        .config;
    let remark = file.check_ports().unwrap_err();
    assert!(
        remark.line == Some(11) && remark.message.ends_with("already in use"),
        "{remark}"
    );
}
