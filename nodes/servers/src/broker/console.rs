//! Where the console listens and who may use it: the `jettyPort` bean, and `jetty.xml`.

use std::path::Path;

use caplab_broker::{Access, Config, Console};
use caplab_env::{Address, is_loopback};

use super::{
    Reader,
    document::{Document, Element},
    values,
};
use crate::{Remark, files::Source};

const USUAL_PORT: u16 = 8161;

fn property<'d, 'a>(bean: Element<'d, 'a>, name: &str) -> Option<Element<'d, 'a>> {
    bean.descendants()
        .find(|it| it.name() == "property" && it.raw("name") == name)
}

impl Reader {
    /// As in ActiveMQ, there is a console only if the file imports `jetty.xml` or has its port bean.
    pub(super) fn console(
        &mut self,
        document: &Document<'_>,
        directory: &Path,
        config: &mut Config,
    ) -> Result<(), Remark> {
        let imports = document.root().all(&["import"]);
        let Some(import) = imports
            .into_iter()
            .find(|it| it.raw("resource").ends_with("jetty.xml"))
        else {
            return self.read_console(document.root(), config, false);
        };
        import.dismiss();
        let path = directory.join(
            import
                .expand(import.raw("resource"))?
                .trim_start_matches("file:"),
        );
        if !path.exists() {
            return self.read_console(document.root(), config, true);
        }
        let source = Source::read(&path)?;
        let jetty = Document::parse(&source, document.placeholders.borrow().clone())?;
        if let Some(bean) = jetty
            .root()
            .descendants()
            .find(|it| it.raw("class").contains("SslContextFactory"))
        {
            return Err(bean.remark(
                "HTTPS is not implemented, and without it passwords would travel in the clear",
            ));
        }
        self.read_console(jetty.root(), config, true)
    }

    fn read_console(
        &mut self,
        root: Element<'_, '_>,
        config: &mut Config,
        wanted: bool,
    ) -> Result<(), Remark> {
        let bean = root.descendants().find(|it| it.raw("id") == "jettyPort");
        if bean.is_none() && !wanted {
            return Ok(());
        }
        let access = match realm(root)? {
            Realm::Absent => config.access.clone(),
            Realm::Users(access) => access,
            Realm::Unimplemented(remark) => {
                self.warnings.push(remark);
                return Ok(());
            }
        };
        let mut names_host = false;
        let own = config
            .store
            .hostname
            .as_deref()
            .filter(|host| is_loopback(host));
        let mut address = Address::new(own.unwrap_or("127.0.0.1"), USUAL_PORT);
        if let Some(bean) = bean {
            bean.dismiss();
            let host = property(bean, "host")
                .map(|it| it.get("value", values::text))
                .transpose()?
                .flatten();
            let port = property(bean, "port")
                .map(|it| it.get("value", values::number(1..=u16::MAX)))
                .transpose()?
                .flatten();
            names_host = host.is_some();
            address = Address::new(
                host.as_deref().unwrap_or(address.host()),
                port.unwrap_or(USUAL_PORT),
            );
            if !is_loopback(address.host()) && !access.has_users() {
                return Err(property(bean, "host").unwrap_or(bean).remark(format!(
                    "the console can delete messages, so it listens on {} only if there are users; \
                     add a simpleAuthenticationPlugin, or give 127.0.0.1",
                    address.host()
                )));
            }
            self.ports.push((
                address.clone(),
                property(bean, "port")
                    .unwrap_or(bean)
                    .remark("the console's port"),
            ));
        }
        if !names_host {
            self.notices.push(format!(
                "the console listens only on {address}; with users, the host of the jettyPort bean widens that"
            ));
        }
        config.console = Some(Console {
            is_advertised: true,
            ..Console::new(address, access)
        });
        Ok(())
    }
}

enum Realm {
    Absent,
    Users(Access),
    /// Jetty would check users in a way that this console cannot, so it stays closed.
    Unimplemented(Remark),
}

/// The console's own users, where Jetty is told to check them. Only the role `admin` may change
/// anything there, so only its members are admitted here.
fn realm(root: Element<'_, '_>) -> Result<Realm, Remark> {
    let mut switches = root
        .descendants()
        .filter(|it| it.raw("name") == "authenticate");
    let Some(switch) = switches.find(|it| !it.raw("value").trim().eq_ignore_ascii_case("false"))
    else {
        return Ok(Realm::Absent);
    };
    let service = root
        .descendants()
        .find(|it| it.raw("class").ends_with("HashLoginService"));
    let path = service
        .and_then(|it| property(it, "config"))
        .map(|it| it.get("value", values::text))
        .transpose()?;
    let Some(path) = path.flatten() else {
        return Ok(Realm::Unimplemented(switch.remark(
            "only a HashLoginService with a config file is implemented, so the console stays closed",
        )));
    };
    let (source, mut users) = (Source::read(Path::new(&path))?, Vec::new());
    for user in source.properties()? {
        let mut fields = user.value.split(',').map(str::trim);
        let password = fields.next().unwrap_or_default();
        if ["MD5:", "OBF:", "CRYPT:"]
            .iter()
            .any(|scheme| password.starts_with(scheme))
        {
            return Err(source.remark(
                Some(user.line),
                "hashed and obfuscated passwords are not implemented",
            ));
        }
        users.extend(
            fields
                .any(|role| role == "admin")
                .then(|| (user.key.clone(), password.to_owned())),
        );
    }
    Ok(Realm::Users(Access::users(users, false)))
}
