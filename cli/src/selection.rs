//! Which objects a command is about: `web`, `vpa/web`, `deploy/web` and `-l team=shop`.

use anyhow::bail;
use kube::ResourceExt;
use podfit_api::Selector;
use podfit_api::vpa::Vpa;
use podfit_world::World;

use crate::connection::Connection;
use crate::horizontal::Autoscalers;
use crate::reference::Reference;

#[derive(clap::Args)]
pub struct Selection {
    /// VPAs by name, or by what they size, such as deploy/web or pod/web-1; all if none
    #[arg(value_name = "NAME")]
    pub names: Vec<Reference>,
    /// Only the VPAs with these labels
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    pub selector: Option<Selector>,
}

impl Selection {
    /// The chosen VPAs, by namespace and name. A name that matches none is an error.
    pub fn vpas<'a>(&self, world: &'a World, connection: &Connection) -> anyhow::Result<Vec<&'a Vpa>> {
        self.vpas_beside(&Autoscalers::default(), world, connection)
    }

    /// The same, where a name may also be that of a horizontal autoscaler.
    pub fn vpas_beside<'a>(
        &self,
        autoscalers: &Autoscalers,
        world: &'a World,
        connection: &Connection,
    ) -> anyhow::Result<Vec<&'a Vpa>> {
        let is_named = |name: &Reference, vpa: &Vpa| name.selects(world.space(vpa.ns()), vpa);
        let mut others = self.names.iter().filter(|name| autoscalers.named(name).next().is_none());
        if let Some(name) = others.find(|name| !world.vpas().any(|vpa| is_named(name, vpa))) {
            let mut unreadable = world.spaces().flat_map(|(_, space)| space.unreadable_vpas());
            match unreadable.find(|(meta, _)| name.names_vpa(&meta.name)) {
                Some((_, cause)) => bail!("the VPA {name} cannot be read: {cause}"),
                None if matches!(name.kind(), Some("HorizontalPodAutoscaler" | "ScaledObject" | "ScaledJob")) => {
                    bail!("there is no {name} {}", connection.scope())
                }
                None if name.is_kind() => bail!("{name} is a kind; write {name}/NAME, or leave it out for all"),
                None => bail!("there is no VPA for {name} {}; `kubectl podfit suggest` prints one", connection.scope()),
            }
        }
        let labelled =
            |vpa: &Vpa| self.selector.as_ref().is_none_or(|wanted| wanted.matches(&vpa.labels().iter().collect()));
        let named = |vpa: &Vpa| self.names.is_empty() || self.names.iter().any(|name| is_named(name, vpa));
        let mut vpas: Vec<_> = world.vpas().map(|vpa| &**vpa).filter(|vpa| labelled(vpa) && named(vpa)).collect();
        vpas.sort_by_key(|&vpa| (vpa.ns(), vpa.name()));
        Ok(vpas)
    }
}
