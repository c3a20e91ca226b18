//! One inbox for each lock name, and which templates and namespaces its worker must hear of.

use std::collections::{BTreeSet, HashMap};

use futures::channel::mpsc;

use super::names::ObjectName;
use crate::{arbiter::Event, reconciler::Input};

/// There is one for each lock, and an empty channel of Tokio's would take five times the memory.
pub type Inbox = mpsc::UnboundedReceiver<Input>;

#[derive(Default)]
pub struct Inboxes {
    recipients: HashMap<ObjectName, Recipient>,
    /// The inboxes that have no worker yet.
    unserved: Vec<(ObjectName, Inbox)>,
    has_had_guest: bool,
}

struct Recipient {
    sender: mpsc::UnboundedSender<Input>,
    /// The template from which the lock is made, or would be.
    template: Option<String>,
    /// The other namespaces from which it has been asked for.
    guests: BTreeSet<String>,
}

impl Inboxes {
    pub fn send(&mut self, name: ObjectName, input: Input) {
        self.recipient(name).send(input);
    }

    pub fn note_template(&mut self, name: &ObjectName, template: &str) {
        self.recipient(name.clone()).template.get_or_insert_with(|| template.into());
    }

    pub fn note_contender(&mut self, name: &ObjectName, namespace: &str, template: Option<&str>) {
        if let Some(template) = template {
            self.note_template(name, template);
        }
        if namespace != name.namespace {
            self.recipient(name.clone()).guests.insert(namespace.into());
            self.has_had_guest = true;
        }
    }

    /// Tells of a change to this template, or with `None` to any.
    pub fn tell_of_template(&self, namespace: &Option<String>, template: Option<&String>) {
        for (name, recipient) in &self.recipients {
            let is_concerned = recipient.template.as_ref().is_some_and(|own| template.is_none_or(|it| it == own));
            if is_concerned && is_within(&name.namespace, namespace) {
                recipient.send(Input::TemplateChanged);
            }
        }
    }

    /// Tells of a change to this namespace, or with `None` to any. Only a lock with guests cares about its own.
    pub fn tell_of_namespace(&self, changed: Option<&String>) {
        for (name, recipient) in self.recipients.iter().filter(|(_, recipient)| !recipient.guests.is_empty()) {
            let followed = recipient.guests.iter().chain([&name.namespace]);
            for namespace in followed.filter(|namespace| changed.is_none_or(|changed| changed == *namespace)) {
                recipient.send(Input::Arbiter(Event::NamespaceChanged(namespace.clone())));
            }
        }
    }

    pub fn has_had_guest(&self) -> bool {
        self.has_had_guest
    }

    pub fn locks_in(&self, scope: &Option<String>) -> Vec<ObjectName> {
        self.recipients.keys().filter(|name| is_within(&name.namespace, scope)).cloned().collect()
    }

    /// The locks that are in this scope, or have had a guest from it.
    pub fn locks_wanted_in(&self, scope: &Option<String>) -> Vec<ObjectName> {
        let wanted = self.recipients.iter().filter(|(name, recipient)| {
            recipient.guests.iter().chain([&name.namespace]).any(|namespace| is_within(namespace, scope))
        });
        wanted.map(|(name, _)| name.clone()).collect()
    }

    pub fn take_unserved(&mut self, may_start: impl Fn(&ObjectName) -> bool) -> Vec<(ObjectName, Inbox)> {
        self.unserved.extract_if(.., |(name, _)| may_start(name)).collect()
    }

    /// Takes the inbox of a worker that had nothing left to do. Something may have come since.
    pub fn take_back(&mut self, name: ObjectName, inbox: Inbox) {
        if self.recipients.get(&name).is_none_or(|recipient| recipient.sender.is_empty()) {
            self.recipients.remove(&name);
        } else {
            self.unserved.push((name, inbox));
        }
    }

    fn recipient(&mut self, name: ObjectName) -> &mut Recipient {
        self.recipients.entry(name).or_insert_with_key(|name| {
            let (sender, inbox) = mpsc::unbounded();
            self.unserved.push((name.clone(), inbox));
            Recipient { sender, template: None, guests: BTreeSet::new() }
        })
    }
}

impl Recipient {
    fn send(&self, input: Input) {
        _ = self.sender.unbounded_send(input);
    }
}

fn is_within(namespace: &str, scope: &Option<String>) -> bool {
    scope.as_deref().is_none_or(|scope| scope == namespace)
}
