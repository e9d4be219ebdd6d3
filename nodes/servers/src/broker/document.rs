//! A Spring XML file that remembers what was asked of it, so that the rest can be named.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use caplab_settings::misspelling_of;
use roxmltree::{Attribute, Node};

use super::{
    placeholders::Placeholders,
    unimplemented,
    xml::{self, CURLY_QUOTE, CURLY_QUOTES},
};
use crate::{Remark, files::Source};

pub(super) struct Document<'a> {
    source: &'a Source,
    tree: roxmltree::Document<'a>,
    pub(super) placeholders: RefCell<Placeholders>,
    /// For each element that was visited, by its offset: the attributes and children asked for.
    asked: RefCell<BTreeMap<usize, BTreeSet<(Part, &'static str)>>>,
    /// Elements that need no word about them or their content.
    dismissed: RefCell<BTreeSet<usize>>,
}

/// Spring takes `plugins="#bean"` for `<plugins>`, so asking for one must not excuse the other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Attribute,
    Child,
}

#[derive(Clone, Copy)]
pub(super) struct Element<'d, 'a> {
    document: &'d Document<'a>,
    node: Node<'d, 'a>,
}

impl<'a> Document<'a> {
    pub(super) fn parse(source: &'a Source, placeholders: Placeholders) -> Result<Self, Remark> {
        Ok(Self {
            tree: xml::parse(source)?,
            source,
            placeholders: placeholders.into(),
            asked: RefCell::default(),
            dismissed: RefCell::default(),
        })
    }

    pub(super) fn root(&self) -> Element<'_, 'a> {
        Element {
            document: self,
            node: self.tree.root_element(),
        }
    }

    /// One warning for each setting that nobody asked for, unless it is unsafe to ignore.
    pub(super) fn finish(&self, warnings: &mut Vec<Remark>) -> Result<(), Remark> {
        self.root().review(&mut BTreeSet::new(), warnings)
    }

    fn remark(&self, offset: usize, message: impl Into<String>) -> Remark {
        xml::remark_at(self.source, offset, message)
    }
}

impl<'d, 'a> Element<'d, 'a> {
    /// Without its namespace.
    pub(super) fn name(self) -> &'a str {
        self.node.tag_name().name()
    }

    fn offset(self) -> usize {
        self.node.range().start
    }

    fn ask(self, part: Part, name: &'static str) {
        self.document
            .asked
            .borrow_mut()
            .entry(self.offset())
            .or_default()
            .insert((part, name));
    }

    /// Those of a namespace, such as `xsi:schemaLocation`, are no settings.
    fn attributes(self) -> impl Iterator<Item = Attribute<'d, 'a>> {
        self.node.attributes().filter(|it| it.namespace().is_none())
    }

    fn attribute(self, name: &str) -> Option<Attribute<'d, 'a>> {
        self.attributes().find(|it| it.name() == name)
    }

    fn children(self) -> impl Iterator<Item = Self> {
        let elements = self.node.children().filter(Node::is_element);
        elements.map(move |node| Self { node, ..self })
    }

    /// The elements reached by following `path`.
    pub(super) fn all(self, path: &[&'static str]) -> Vec<Self> {
        let Some((name, rest)) = path.split_first() else {
            return vec![self];
        };
        self.ask(Part::Child, name);
        self.children()
            .filter(|it| it.name() == *name)
            .flat_map(|it| it.all(rest))
            .collect()
    }

    /// The element at `path`, which may be there at most once.
    pub(super) fn one(self, path: &[&'static str]) -> Result<Option<Self>, Remark> {
        match self.all(path)[..] {
            [_, second, ..] => Err(second.remark(format!("<{}> is given twice", second.name()))),
            ref found => Ok(found.first().copied()),
        }
    }

    /// Itself and all inside it. Looking does not count as asking.
    pub(super) fn descendants(self) -> impl Iterator<Item = Self> {
        let elements = self.node.descendants().filter(Node::is_element);
        elements.map(move |node| Self { node, ..self })
    }

    /// An attribute as it is written.
    pub(super) fn raw(self, name: &str) -> &'d str {
        self.attribute(name).map_or("", |it| it.value())
    }

    /// Whole, even if a comment stands within it.
    pub(super) fn text(self) -> String {
        let pieces = self.node.children().filter(Node::is_text);
        pieces.filter_map(|it| it.text()).collect()
    }

    pub(super) fn expand(self, text: &str) -> Result<String, Remark> {
        self.document
            .placeholders
            .borrow()
            .expand(text)
            .map_err(|cause| self.remark(cause))
    }

    /// An attribute with its placeholders filled in, and its spaces and quotes as they are.
    pub(super) fn verbatim(self, name: &'static str) -> Result<Option<String>, Remark> {
        self.ask(Part::Attribute, name);
        let expand = |it: Attribute<'_, '_>| self.document.placeholders.borrow().expand(it.value());
        self.attribute(name)
            .map(expand)
            .transpose()
            .map_err(|cause| self.remark_on(name, cause))
    }

    /// An attribute as `parse` reads it. Its error completes "NAME is VALUE: ".
    pub(super) fn get<T>(
        self,
        name: &'static str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Remark> {
        let Some(text) = self.verbatim(name)? else {
            return Ok(None);
        };
        let text = text.trim();
        if text.starts_with(CURLY_QUOTES) || text.ends_with(CURLY_QUOTES) {
            return Err(self.remark_on(name, CURLY_QUOTE));
        }
        parse(text)
            .map(Some)
            .map_err(|cause| self.remark_on(name, format!("{name} is \"{text}\": {cause}")))
    }

    pub(super) fn dismiss(self) {
        self.document.dismissed.borrow_mut().insert(self.offset());
    }

    pub(super) fn remark(self, message: impl Into<String>) -> Remark {
        self.document.remark(self.offset(), message)
    }

    /// About an attribute, which may be on a later line than its element.
    pub(super) fn remark_on(self, attribute: &str, message: impl Into<String>) -> Remark {
        let offset = self
            .attribute(attribute)
            .map_or(self.offset(), |it| it.range().start);
        self.document.remark(offset, message)
    }

    fn review(
        self,
        named: &mut BTreeSet<String>,
        warnings: &mut Vec<Remark>,
    ) -> Result<(), Remark> {
        let asked = self
            .document
            .asked
            .borrow()
            .get(&self.offset())
            .cloned()
            .unwrap_or_default();
        let mut ignore = |name: &str,
                          setting: String,
                          remark: &dyn Fn(String) -> Remark,
                          named: &mut BTreeSet<String>| {
            // A misspelt `sync` or `securityToken` must not pass with a warning.
            if let Some(meant) = misspelling_of(name, asked.iter().map(|(_, it)| *it), 1) {
                return Err(remark(match name == meant {
                    true => format!(
                        "{setting} is read only in its other form, as an element or an attribute"
                    ),
                    false => format!("{setting} is not a setting; did you mean {meant}?"),
                }));
            }
            let message = format!("{setting} is not implemented, and is ignored");
            warnings.extend(named.insert(setting).then(|| remark(message)));
            Ok(())
        };
        for attribute in self
            .attributes()
            .filter(|it| !asked.contains(&(Part::Attribute, it.name())))
        {
            let (name, remark) = (attribute.name(), |message| {
                self.remark_on(attribute.name(), message)
            });
            unimplemented::check(name).map_err(remark)?;
            ignore(name, format!("{name} of <{}>", self.name()), &remark, named)?;
        }
        let children = self
            .children()
            .filter(|it| !self.document.dismissed.borrow().contains(&it.offset()));
        let (known, unknown): (Vec<_>, Vec<_>) =
            children.partition(|it| asked.contains(&(Part::Child, it.name())));
        for child in unknown {
            for inner in child.descendants() {
                unimplemented::check(inner.name()).map_err(|cause| inner.remark(cause))?;
            }
            if self.name() == "plugins" {
                unimplemented::check_plugin(child.name()).map_err(|cause| child.remark(cause))?;
            }
            ignore(
                child.name(),
                format!("<{}>", child.name()),
                &|message| child.remark(message),
                named,
            )?;
        }
        known
            .into_iter()
            .try_for_each(|child| child.review(named, warnings))
    }
}
