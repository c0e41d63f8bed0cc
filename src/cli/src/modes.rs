//! `quorun mode`.

use anyhow::Result;
use quorun_api::{
    Apply, Counts, Date, Definition, DefinitionKind, ModeInfo, Name, OperationMode, Refusal, ShowMode, SwitchMode,
    Switches, TimeOfDay, Timetable,
};
use quorun_sdk::Connection;

use crate::definitions;
use crate::output::{Column, Output, joined, optional};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Set a mode's work processes, for all nodes or for some. Its other counts stay
    #[command(
        after_help = "Example:\n  quorun mode set night --dialog 8 --background 16\n  quorun mode set night --node n1 --background 2"
    )]
    Set {
        name: Name,
        /// Only for this node. May be repeated
        #[arg(long = "node", value_name = "NODE")]
        nodes: Vec<Name>,
        #[command(flatten)]
        counts: Counts,
    },
    /// List the modes
    List,
    /// Show the active mode
    Show,
    /// Make a mode active, until the timetable's next switch. Running work goes on
    Switch(SwitchMode),
    /// Show the timetable, or set its switches
    #[command(
        after_help = "Example:\n  quorun mode timetable 06:00=day 20:00=night --tz Europe/Berlin\n  quorun mode timetable --on 2027-12-25 00:00=night"
    )]
    Timetable {
        /// When each mode begins
        #[arg(value_name = "HH:MM=MODE", value_parser = switch)]
        switches: Vec<(TimeOfDay, Name)>,
        /// Make this day an exception, with just these switches
        #[arg(long, value_name = "DATE")]
        on: Option<Date>,
        /// [default: the default client's]
        #[arg(long, value_name = "ZONE")]
        tz: Option<Name>,
        /// Delete the timetable, or with --on, that exception. The active mode stays
        #[arg(long, conflicts_with_all = ["switches", "tz"])]
        delete: bool,
    },
    /// Delete a mode that nothing uses
    Delete { name: Name },
}

fn switch(text: &str) -> Result<(TimeOfDay, Name), Refusal> {
    let (time, mode) = text.split_once('=').ok_or_else(|| Refusal::invalid("it must be HH:MM=MODE"))?;
    Ok((time.parse()?, mode.parse()?))
}

fn counts(counts: Counts) -> String {
    let parts = [("dialog", counts.dialog), ("background", counts.background), ("reserved", counts.reserved)];
    joined(parts.into_iter().filter_map(|(kind, count)| Some(format!("{kind} {}", count?))), ", ")
}

fn switches(switches: &Switches) -> String {
    joined(switches.iter().map(|(time, mode)| format!("{time}={mode}")), " ")
}

const MODES: &[Column<OperationMode>] = &[
    ("MODE", |mode| mode.name.to_string()),
    ("ALL NODES", |mode| counts(mode.for_all())),
    ("EXCEPT", |mode| joined(mode.nodes.iter().map(|(node, own)| format!("{node}: {}", counts(*own))), "; ")),
];

const ACTIVE: &[Column<ModeInfo>] = &[
    ("mode", |mode| mode.active.as_deref().unwrap_or("none: each node has what its configuration says").to_owned()),
    ("since", |mode| optional(&mode.since)),
    ("by", |mode| optional(&mode.since.map(|_| mode.by.as_deref().unwrap_or("the timetable")))),
    ("next switch", |mode| optional(&mode.next_switch)),
];

const TIMETABLE: &[Column<Timetable>] = &[
    ("tz", |timetable| timetable.tz.as_deref().unwrap_or("the default client's").to_owned()),
    ("each day", |timetable| switches(&timetable.switches)),
    ("except", |timetable| {
        joined(timetable.exceptions.iter().map(|(day, own)| format!("{day}  {}", switches(own))), "\n")
    }),
];

impl Verb {
    pub async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        match self {
            Self::Set { name, nodes, counts } => {
                let known = definitions::find(quorun, DefinitionKind::Mode.key(&name), Definition::try_as_mode).await?;
                let (mut all, mut own) = known.map(|mode| (mode.for_all(), mode.nodes)).unwrap_or_default();
                if nodes.is_empty() {
                    all = counts.or(all);
                }
                for node in nodes {
                    own.entry(node).and_modify(|known| *known = counts.or(*known)).or_insert(counts);
                }
                let Counts { dialog, background, reserved } = all;
                definitions::set(
                    quorun,
                    output,
                    Definition::Mode(OperationMode { name, dialog, background, reserved, nodes: own }),
                )
                .await
            }
            Self::List => {
                let modes = definitions::list(quorun, DefinitionKind::Mode, Definition::try_as_mode).await?;
                output.rows(modes, MODES, "No modes. Add one with: quorun mode set").await
            }
            Self::Show => output.fields(&quorun.call(ShowMode {}).await?, ACTIVE),
            Self::Switch(switch) => output.fields(&quorun.call(switch).await?, ACTIVE),
            Self::Timetable { on: None, delete: true, .. } => {
                definitions::delete(quorun, output, DefinitionKind::Timetable.key("")).await
            }
            Self::Timetable { switches, on, tz, delete } => {
                let known =
                    definitions::find(quorun, DefinitionKind::Timetable.key(""), Definition::try_as_timetable).await?;
                let mut timetable = known.clone().unwrap_or_default();
                timetable.tz = tz.or(timetable.tz);
                match on {
                    Some(day) if delete => drop(timetable.exceptions.remove(&day)),
                    Some(day) => drop(timetable.exceptions.insert(day, switches.into_iter().collect())),
                    None if switches.is_empty() => {}
                    None => timetable.switches = switches.into_iter().collect(),
                }
                if known.is_none() && timetable == Timetable::default() {
                    return output
                        .say(&(), "There is no timetable. Set one with: quorun mode timetable 06:00=day 20:00=night");
                } else if known.as_ref() != Some(&timetable) {
                    quorun.call(Apply::set(Definition::Timetable(timetable.clone()))).await?;
                }
                output.fields(&timetable, TIMETABLE)
            }
            Self::Delete { name } => definitions::delete(quorun, output, DefinitionKind::Mode.key(name)).await,
        }
    }
}
