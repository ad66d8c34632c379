//! Nodes dialling the leader, saying what they run, and being cut off.

use super::*;

impl World {
    /// Adds a node, changes what one says about itself, or brings one back.
    pub fn connect(&mut self, info: NodeInfo) {
        let agent = self.agents.entry(info.id).or_insert_with(|| Agent::new(info.clone()));
        (agent.info, agent.connected) = (info.into(), true);
        agent.forget_reports();
        self.registry.lock().liveness.absent.remove(&agent.info.id);
        self.redials.remove(&agent.info.id);
        self.deadline_checker.note_return(agent.info.id, self.now);
        let (id, hello) = (agent.info.id, agent.hello());
        self.unregistered.remove(&id);
        let joined = self.submit(hello).unwrap();
        let back_by = self.active_time() + GRACE;
        let agent = self.agents.get_mut(&id).unwrap();
        (agent.refused, agent.accepted, agent.inventory) = (joined.err(), false, None);
        match joined {
            Ok(SyncStatus::AwaitingInventory) => agent.begin_inventory(self.now),
            Ok(_) => {}
            Err(_) => {
                self.registry.lock().liveness.absent.insert(id, back_by);
                self.redials.insert(id, self.now + Nanos::seconds(2));
                self.workers[0].awake = true;
                return;
            }
        }
        agent.saw(&self.view);
    }

    pub(super) fn take_inventory(&mut self, node: NodeId) {
        let inventory = &mut self.agents.get_mut(&node).unwrap().inventory;
        let Some(allocs) = inventory.as_mut().and_then(|(messages, _)| messages.pop()) else {
            let (_, end) = inventory.take().unwrap();
            return self.submit(end).unwrap();
        };
        let environment = allocs.job.namespace.clone();
        let is_new = self.view.environment(&environment).is_none();
        self.submit(allocs).unwrap();
        if is_new && self.view.environment(&environment).is_some() {
            self.start_workers(Some(&environment));
        }
    }

    pub fn cut_off(&mut self, node: NodeId) {
        if std::mem::take(&mut self.agents.get_mut(&node).unwrap().connected) {
            let back_by = self.active_time() + GRACE;
            self.registry.lock().liveness.absent.insert(node, back_by);
            self.redials.remove(&node);
            self.deadline_checker.note_cut(node, self.now);
            self.workers[0].awake = true;
            self.in_transit.remove(&node);
        }
    }
}
