//! The options whose order matters: each counter takes the toggles that stand before it.

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Command};

use crate::counts::ColumnStyle;
use crate::session::Settings;
use crate::values::CpuList;

/// Each option's letter, the name of its value if it takes one, and its help.
#[rustfmt::skip]
const OPTIONS: [(&str, Option<&str>, &str); 12] = [
    ("s", Some("EVENT"), "Count an event on each CPU"),
    ("S", Some("EVENT"), "Sample an event on each CPU"),
    ("p", Some("EVENT"), "Count an event in the tasks of -t"),
    ("P", Some("EVENT"), "Sample an event in the tasks of -t"),
    ("c", Some("CPUS"), "The CPUs of each later -s and -S, such as 0,2; * is all"),
    ("n", Some("PERIOD"), "The period of each later -S and -P [default: 65536, stretched to fit the line]"),
    ("C", None, "Toggle totals since the start, in place of each interval's counts"),
    ("d", None, "Toggle measuring the tasks' descendants too"),
    ("E", None, "Toggle printing each task's count when it exits"),
    ("N", None, "Toggle call chains, which are on at first"),
    ("U", None, "No effect: chains go on into ring 3 whenever the kernel gives the user's registers"),
    ("W", None, "Toggle printing a task's count each time that it leaves a CPU"),
];

/// One `-s`, `-S`, `-p` or `-P`.
#[derive(Clone, Debug)]
pub struct Counter {
    pub spec: String,
    pub settings: Settings,
    pub style: ColumnStyle,
    pub descendants: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Counters {
    pub list: Vec<Counter>,
    /// The last `-c`, which also filters a log.
    pub cpus: Vec<u16>,
    /// The options that stand after every counter that they could have changed.
    pub idle: Vec<char>,
    pub has_user_chains: bool,
}

#[derive(Default)]
struct Toggles {
    style: ColumnStyle,
    descendants: bool,
    flat: bool,
    period: Option<u32>,
}

impl Counters {
    fn of<'a>(options: impl Iterator<Item = (char, &'a str)>) -> Result<Self, String> {
        let (mut counters, mut now) = (Self::default(), Toggles::default());
        for (letter, value) in options {
            let invalid = |why: &str| format!("invalid value '{value}' for -{letter}: {why}");
            match letter {
                'C' => now.style.cumulative ^= true,
                'E' => now.style.exits ^= true,
                'W' => now.style.switches ^= true,
                'd' => now.descendants ^= true,
                'N' => now.flat ^= true,
                'U' => {
                    counters.has_user_chains = true;
                    continue;
                }
                'c' => counters.cpus = value.parse::<CpuList>().map_err(invalid)?.0,
                'n' => {
                    let period = value.parse().ok().filter(|&period| period != 0);
                    now.period = Some(period.ok_or_else(|| invalid("write a count above 0"))?);
                }
                _ => {
                    counters.add(letter, value, &now);
                    continue;
                }
            }
            if !counters.idle.contains(&letter) {
                counters.idle.push(letter);
            }
        }
        Ok(counters)
    }

    fn add(&mut self, letter: char, spec: &str, now: &Toggles) {
        let mut settings = match letter {
            's' | 'p' => Settings::counting(),
            _ => Settings {
                period: now.period,
                ..Settings::sampling()
            },
        };
        if now.flat {
            settings.depth = 0;
        }
        settings.per_task = matches!(letter, 'p' | 'P');
        if !settings.per_task {
            settings.cpus.clone_from(&self.cpus);
        }
        let heeded = match letter {
            's' => "Cc",
            'S' => "Ncn",
            'p' => "CEWd",
            _ => "ENWdn",
        };
        self.idle.retain(|&option| !heeded.contains(option));
        self.list.push(Counter {
            spec: spec.into(),
            style: ColumnStyle {
                cumulative: now.style.cumulative,
                exits: now.style.exits && settings.per_task,
                switches: now.style.switches && settings.per_task,
            },
            descendants: now.descendants && settings.per_task,
            settings,
        });
    }
}

impl clap::Args for Counters {
    fn augment_args(command: Command) -> Command {
        command.args(OPTIONS.map(|(letter, value, help)| {
            let option = Arg::new(letter)
                .short(letter.chars().next())
                .help(help)
                .help_heading("Counters, and toggles for the counters that follow")
                .action(ArgAction::Append);
            match value {
                Some(name) => option.value_name(name),
                // A value for each use is how clap keeps each use's place.
                None => option.num_args(0).default_missing_value(""),
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Counters {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut uses = Vec::new();
        for (id, ..) in OPTIONS {
            let places = matches.indices_of(id).into_iter().flatten();
            let values = matches.get_many::<String>(id).into_iter().flatten();
            let letter = char::from(id.as_bytes()[0]);
            uses.extend(places.zip(values.map(|value| (letter, value.as_str()))));
        }
        uses.sort_unstable();
        Self::of(uses.into_iter().map(|(_, option)| option))
            .map_err(|message| clap::Error::raw(ErrorKind::InvalidValue, message))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::pmcstat::parse_as;

    fn parse(line: &str) -> Counters {
        parse_as(line.split(' ')).unwrap()
    }

    #[test]
    fn a_toggle_holds_until_it_is_given_again() {
        let counters = parse("-p a -CE -p b -C -W -pc -EW -s d").list;
        let styles: Vec<_> = (counters.iter().map(|it| it.style))
            .map(|it| [it.cumulative, it.exits, it.switches].map(u8::from))
            .collect();
        assert_eq!(styles, [[0, 0, 0], [1, 1, 0], [0, 1, 1], [0, 0, 0]]);
    }

    #[test]
    fn periods_chains_and_cpus_apply_to_what_follows() {
        let counters = parse("-S a -n 99 -c 0,2 -N -S b -P c -N -c * -S d").list;
        let settings: Vec<_> = (counters.iter().map(|it| &it.settings))
            .map(|it| (it.period, it.depth != 0, &it.cpus[..], it.per_task))
            .collect();
        let expected: [(_, _, &[u16], _); 4] = [
            (None, true, &[], false),
            (Some(99), false, &[0, 2], false),
            (Some(99), false, &[], true),
            (Some(99), true, &[], false),
        ];
        assert_eq!(settings, expected);
    }

    #[test]
    fn a_toggle_that_comes_too_late_is_noticed() {
        assert_eq!(parse("-p a -d -n 5 -s b").idle, ['d', 'n']);
        assert_eq!(parse("-d -n 5 -P a").idle, []);
    }
}
