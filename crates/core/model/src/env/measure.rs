//! Finds how large the fields of a task or a group become, and the names in them that are unknown, without building them.
//!
//! Invariant: every field that a node expands, or copies for each run, is listed here.

use serde_json::Value;

use super::budget::{Limit, MAX_SERVICES, PER_TEXT, TooLarge};
use super::expand::Expander;
use super::{Env, Unresolved};
use crate::Labels;
use crate::job::{Check, Object, Service, Task, TaskGroup};

/// In bytes, roughly.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Size {
    /// The variables and all fields.
    pub total: usize,
    /// The part of that which the servers store, for each allocation.
    pub services: usize,
}

impl Env {
    pub fn measure_task(&self, group: &TaskGroup, task: &Task) -> Result<Size, TooLarge> {
        self.survey_task(group, task, &mut Unresolved::default())
    }

    pub fn measure_group(&self, group: &TaskGroup) -> Result<Size, TooLarge> {
        self.survey_group(group, &mut Unresolved::default())
    }

    pub(super) fn survey_task(
        &self,
        group: &TaskGroup,
        task: &Task,
        unresolved: &mut Unresolved,
    ) -> Result<Size, TooLarge> {
        let mut meter = Meter::new(self, unresolved);
        meter.texts("user", [&task.user])?;
        meter.texts("identity", task.identity.iter().map(|identity| &identity.filepath))?;
        meter.texts("dispatch_payload", task.dispatch_payload.iter().map(|payload| &payload.file))?;
        meter.texts("volume_mount", task.volume_mounts.iter().flat_map(|mount| [&mount.volume, &mount.destination]))?;
        for artifact in &task.artifacts {
            meter.texts("artifact", [&artifact.getter_source, &artifact.relative_dest])?;
            meter.texts("artifact", both(&artifact.getter_options).chain(both(&artifact.getter_headers)))?;
        }
        for template in &task.templates {
            meter.texts("template", [&template.source_path, &template.dest_path, &template.change_signal])?;
            if let Some(script) = &template.change_script {
                meter.texts("change_script", script.args.iter().chain([&script.command]))?;
            }
        }
        meter.dns(group)?;
        meter.services(&task.services)?;
        (meter.expander.escapes, meter.expander.field) = (true, Unresolved::CONFIG);
        meter.object(&task.config).map_err(|limit| limit.at("config"))?;
        Ok(meter.size())
    }

    pub(super) fn survey_group(&self, group: &TaskGroup, unresolved: &mut Unresolved) -> Result<Size, TooLarge> {
        let mut meter = Meter::new(self, unresolved);
        meter.texts("hostname", group.network().map(|network| &network.hostname))?;
        meter.dns(group)?;
        meter.services(&group.services)?;
        Ok(meter.size())
    }
}

fn both(pairs: &Labels) -> impl Iterator<Item = &String> {
    pairs.iter().flat_map(|(key, value)| [key, value])
}

struct Meter<'e> {
    expander: Expander<'e>,
    services: usize,
}

impl<'e> Meter<'e> {
    fn new(env: &'e Env, unresolved: &'e mut Unresolved) -> Self {
        Self { expander: Expander::noting(env, "", unresolved), services: 0 }
    }

    fn size(&self) -> Size {
        Size { total: self.expander.budget.used, services: self.services }
    }

    /// Gives the size of their results.
    fn texts<'t>(
        &mut self,
        part: &'static str,
        texts: impl IntoIterator<Item = &'t String>,
    ) -> Result<usize, TooLarge> {
        let mut size = 0;
        self.expander.field = part;
        for text in texts {
            size += PER_TEXT;
            self.expander.scan(text, |piece| size += piece.len()).map_err(|limit| limit.at(part))?;
        }
        Ok(size)
    }

    fn dns(&mut self, group: &TaskGroup) -> Result<(), TooLarge> {
        let Some(dns) = group.network().and_then(|network| network.dns.as_ref()) else { return Ok(()) };
        self.texts("dns", dns.servers.iter().chain(&dns.searches).chain(&dns.options)).map(drop)
    }

    fn services(&mut self, services: &[Service]) -> Result<(), TooLarge> {
        for service in services {
            let tags = service.tags.iter().chain(&service.canary_tags);
            let meta = both(&service.meta).chain(both(&service.canary_meta));
            let own = [&service.name, &service.port_label, &service.address];
            self.services += self.texts("service", own.into_iter().chain(tags).chain(meta))?;
            for check in &service.checks {
                self.services += self.texts("check", [&check.name])?;
                self.check(check)?;
                // What the node works out for a check holds the service's name, port and address.
                self.texts("service", own)?;
            }
            if self.services > MAX_SERVICES {
                return Err(Limit::Services.at("service"));
            }
        }
        Ok(())
    }

    fn check(&mut self, check: &Check) -> Result<(), TooLarge> {
        let Check { command, path, protocol, port_label, initial_status, notes, method, body, .. } = check;
        self.texts("check", [command, path, protocol, port_label, initial_status, notes, method, body])?;
        let headers = check.header.iter().flat_map(|(name, values)| values.iter().chain([name]));
        self.texts("check", headers.chain(&check.args).chain([&check.tls_server_name, &check.grpc_service])).map(drop)
    }

    fn object(&mut self, object: &Object) -> Result<(), Limit> {
        for (key, value) in object {
            self.expander.scan(key, |_| {})?;
            self.value(value)?;
        }
        Ok(())
    }

    /// Admission and the link's decoder have bounded the depth.
    fn value(&mut self, value: &Value) -> Result<(), Limit> {
        self.expander.budget.charge(size_of::<Value>())?;
        match value {
            Value::String(text) => self.expander.scan(text, |_| {}),
            Value::Array(items) => items.iter().try_for_each(|item| self.value(item)),
            Value::Object(object) => self.object(object),
            Value::Null | Value::Bool(_) | Value::Number(_) => Ok(()),
        }
    }
}
