//! The settings that this broker lacks and must not run without.

const MISPLACED_STORE: &str =
    "messages would be kept elsewhere; the store belongs in <broker><persistenceAdapter>";

/// Each name, with what ignoring it would do.
const UNSAFE_TO_IGNORE: &[(&str, &str)] = &[
    (
        "authorizationPlugin",
        "every user could use every destination",
    ),
    (
        "messageAuthorizationPolicy",
        "every consumer could read every message",
    ),
    (
        "simpleAuthenticationPlugin",
        "no password would be checked; it belongs in <broker><plugins>",
    ),
    (
        "plugins",
        "its plugins would not run; list them in <broker><plugins>",
    ),
    ("persistenceAdapter", MISPLACED_STORE),
    ("persistenceFactory", MISPLACED_STORE),
    ("replicatedLevelDB", MISPLACED_STORE),
    ("kahaDB", MISPLACED_STORE),
    ("sslContext", "connections would not be encrypted"),
    (
        "networkConnector",
        "messages would never reach the other brokers",
    ),
    (
        "virtualDestinationInterceptor",
        "messages would never reach the destinations that it names",
    ),
    ("mirroredQueue", "messages would not be mirrored"),
    (
        "jmsBridgeConnectors",
        "messages would never cross the bridge",
    ),
];

/// Plugins that only watch.
const HARMLESS_PLUGINS: &[&str] = &[
    "loggingBrokerPlugin",
    "statisticsBrokerPlugin",
    "connectionDotFilePlugin",
    "destinationDotFilePlugin",
    "traceBrokerPathPlugin",
    "runtimeConfigurationPlugin",
];

/// Refuses an element or attribute that is unsafe to ignore.
pub(super) fn check(name: &str) -> Result<(), String> {
    match UNSAFE_TO_IGNORE.iter().find(|(known, _)| *known == name) {
        Some((_, risk)) => Err(format!(
            "{name} is not implemented here, and without it {risk}"
        )),
        None => Ok(()),
    }
}

pub(super) fn check_plugin(name: &str) -> Result<(), String> {
    if HARMLESS_PLUGINS.contains(&name) {
        return Ok(());
    }
    Err(format!(
        "the plugin <{name}> is not implemented, and may guard the broker or change its messages; \
         the only plugin is simpleAuthenticationPlugin"
    ))
}
