//! Gathers the parts of one spec, then encodes them.

use super::error::{Fault, Problem};
use super::name::{Subject, next_mask};
use super::qualifier::{FIELDS, Field, MASK_KEYS, WORD_KEYS, is_perf_letters};
use super::text::{is_one_of, number, same, skip_separator, until_colon};
use crate::internal::LOAD_LATENCY;
use crate::table::{Bits, Definition, MAX_GROUPS, Mask};
use crate::{Code, Event, Pmu, select};

const OFFCORE_0: u32 = 0x1A6;
const OFFCORE_1: u32 = 0x1A7;
const FRONTEND: u32 = 0x3F7;
/// perf's `:ppp`.
const MOST_PRECISE: u8 = 3;

type Result<'a, T = ()> = core::result::Result<T, Fault<'a>>;

/// The masks chosen so far from one group.
#[derive(Clone, Copy)]
struct Choice {
    bits: Bits,
    alone: bool,
}

pub(super) struct Draft<'a, 't> {
    subject: Subject<'t>,
    /// The text that names the event.
    name: &'a str,
    choices: [Option<Choice>; MAX_GROUPS],
    /// Each field's value, and the text that gave it.
    fields: [Option<(u64, &'a str)>; FIELDS.len()],
    /// From perf's `name=`.
    pub label: Option<&'a str>,
    pub precise: Precise<'a>,
}

/// perf's modifiers that ask for precise samples.
#[derive(Clone, Copy, Default)]
pub(crate) struct Precise<'a> {
    /// How many `p` there are, and the word that has the last.
    pub level: Option<(u8, &'a str)>,
    /// Whether there is a `P`.
    pub is_best: bool,
}

impl<'a, 't> Draft<'a, 't> {
    pub fn new(subject: Subject<'t>, name: &'a str) -> Self {
        Self {
            subject,
            name,
            choices: [None; MAX_GROUPS],
            fields: [None; FIELDS.len()],
            label: None,
            precise: Precise::default(),
        }
    }

    fn definition(&self) -> Option<&'static Definition> {
        match self.subject {
            Subject::Listed(_, definition) => Some(definition),
            Subject::Plain(_) => None,
        }
    }

    /// Takes an item of a comma list: a qualifier, and whatever is attached to it.
    pub fn item(&mut self, item: &'a str) -> Result<'a> {
        let (word, rest) = until_colon(item);
        if !word.is_empty() {
            self.qualifier(word.trim())?;
        }
        self.attached(rest)
    }

    /// Takes masks and qualifiers, each with a separator before it.
    pub fn attached(&mut self, mut rest: &'a str) -> Result<'a> {
        while !rest.is_empty() {
            let text = skip_separator(rest);
            if let Some((group, mask, after)) =
                self.definition().and_then(|event| next_mask(rest, event))
            {
                self.choose(group, mask, text.strip_suffix(after).unwrap_or(text))?;
                rest = after;
                continue;
            }
            let (word, after) = until_colon(text);
            // Here `any` is a mask that the event lacks: it must not pass for AnyThread.
            if !rest.starts_with(':') || same(word, "any") {
                return Err(Fault(Problem::UnknownMask, word));
            }
            self.qualifier(word.trim())?;
            rest = after;
        }
        Ok(())
    }

    fn qualifier(&mut self, word: &'a str) -> Result<'a> {
        if let Some((key, value)) = word.split_once('=') {
            return self.keyed(word, key.trim(), value.trim());
        }
        if let Some(field) = Field::named(word) {
            let value = if field.is_flag() {
                1
            } else {
                field.value(word)?
            };
            return self.set(field, value, word);
        }
        if is_perf_letters(word) {
            return self.perf_letters(word);
        }
        // Intel's metric formulas write `:c2:i1:e1`.
        match word.split_at_checked(1) {
            Some((key, value)) if is_one_of(key, "c/i/e") && number(value).is_some() => {
                self.keyed(word, key, value)
            }
            _ => Err(Fault(Problem::UnknownQualifier, word)),
        }
    }

    /// Takes a run of perf's modifiers, each with the meaning that it has in perf.
    pub fn perf_letters(&mut self, word: &'a str) -> Result<'a> {
        word.bytes().try_for_each(|letter| match letter {
            b'k' | b'K' => self.set(Field::Kernel, 1, word),
            b'u' | b'U' => self.set(Field::User, 1, word),
            b'p' => match self.precise.level.map_or(0, |(level, _)| level) {
                MOST_PRECISE => Err(Fault(Problem::TooPrecise, word)),
                level => {
                    self.precise.level = Some((level + 1, word));
                    Ok(())
                }
            },
            b'P' => {
                self.precise.is_best = true;
                Ok(())
            }
            // x86 has no hypervisor ring to count in, so `h` with no other leaves nothing.
            b'h' if !word.bytes().any(|other| b"kKuU".contains(&other)) => {
                Err(Fault(Problem::NoRing, word))
            }
            // These ask for what is so anyway: the host's events, groups that may be split but are
            // not rearranged, and another way to sum counts.
            b'h' | b'H' | b'W' | b'X' | b'b' => Ok(()),
            _ => Err(Fault(Problem::PerfModifier(letter.into()), word)),
        })
    }

    fn keyed(&mut self, word: &'a str, key: &'a str, value: &'a str) -> Result<'a> {
        let numeric = value.is_empty() || number(value).is_some();
        let names_masks = is_one_of(key, MASK_KEYS) || is_one_of(key, WORD_KEYS);
        match (Field::named(key), self.definition()) {
            (Some(field), definition) if numeric || !names_masks || definition.is_none() => {
                self.set(field, field.value(value)?, word)
            }
            (_, Some(definition)) if names_masks && !definition.groups.is_empty() => value
                .split('+')
                .try_for_each(|name| self.mask_by_key(definition, key, name)),
            _ if names_masks => Err(Fault(Problem::Inapplicable, word)),
            _ if same(key, "name") && !value.is_empty() => {
                self.label = Some(value.trim_matches(['\'', '"']));
                Ok(())
            }
            _ => Err(Fault(Problem::UnknownQualifier, key)),
        }
    }

    /// Takes one word of `umask=a+b`, or a run of cache states as in `unitmask=moe`.
    fn mask_by_key(&mut self, definition: &Definition, key: &str, name: &'a str) -> Result<'a> {
        let find = |word: &str| {
            let is_called = |known: &str| match known.split_once('=') {
                Some((own_key, known)) if !own_key.is_empty() => {
                    same(own_key, key) && same(known, word)
                }
                _ => is_one_of(key, MASK_KEYS) && same(known.trim_start_matches('='), word),
            };
            definition
                .masks()
                .find(|(_, mask)| mask.names.split('/').any(is_called))
        };
        let unknown = Fault(Problem::UnknownMask, name);
        if let Some((group, mask)) = find(name) {
            return self.choose(group, mask, name);
        }
        if name.is_empty() {
            return Err(unknown);
        }
        name.split_inclusive(|_| true).try_for_each(|letter| {
            let (group, mask) = find(letter).ok_or(unknown)?;
            self.choose(group, mask, name)
        })
    }

    fn choose(&mut self, group: usize, mask: &Mask, text: &'a str) -> Result<'a> {
        let Some(slot) = self.choices.get_mut(group) else {
            return Err(Fault(Problem::UnknownMask, text));
        };
        let bits = match *slot {
            None => mask.bits,
            Some(earlier) if earlier.bits == mask.bits => return Ok(()),
            Some(earlier) if !earlier.alone && !mask.alone && earlier.bits.is_like(mask.bits) => {
                earlier.bits.with(mask.bits)
            }
            Some(_) => return Err(Fault(Problem::Conflict, text)),
        };
        *slot = Some(Choice {
            bits,
            alone: mask.alone,
        });
        Ok(())
    }

    fn set(&mut self, field: Field, value: u64, text: &'a str) -> Result<'a> {
        match self.fields[field as usize].replace((value, text)) {
            Some((earlier, _)) if earlier != value => Err(Fault(Problem::Conflict, text)),
            _ => Ok(()),
        }
    }

    fn get(&self, field: Field) -> Option<(u64, &'a str)> {
        self.fields[field as usize]
    }

    /// Encodes the spec, and checks it against the PMU if that is known.
    pub fn finish(&self, pmu: Option<Pmu>) -> Result<'a, Event> {
        // Without a threshold there is nothing to invert, so this can only be perf's `I`.
        if let (Some((_, word @ "I")), None) = (self.get(Field::Invert), self.get(Field::Threshold))
        {
            return Err(Fault(Problem::PerfModifier('I'), word));
        }
        let mut event = match self.subject {
            Subject::Plain(event) => event,
            Subject::Listed(table, definition) => Event {
                pmu: table.pmu,
                core: table.core,
                ..self.masked(definition)?.event()
            },
        };
        for (field, ..) in FIELDS {
            if let Some((value, text)) = self.get(field) {
                event = self
                    .apply(event, field, value, pmu)
                    .map_err(|problem| Fault(problem, text))?;
            }
        }
        (event.kernel, event.user) = self.rings()?;
        if let Some(pmu) = pmu.filter(|_| event.code != Code::Time) {
            self.check(&event, pmu)?;
        }
        Ok(self
            .get(Field::Counter)
            .map_or(event, |(bit, _)| event.on_counter(bit as u8)))
    }

    fn masked(&self, definition: &Definition) -> Result<'a, Bits> {
        let any_named = self.choices.iter().any(Option::is_some);
        let bits = match self.get(Field::Umask) {
            Some((_, text)) if any_named => return Err(Fault(Problem::Conflict, text)),
            Some(_) => Some(definition.base),
            None if any_named => {
                let groups = definition.groups.iter().zip(self.choices);
                let mut parts = groups
                    .map(|(group, choice)| choice.map(|choice| choice.bits).or(group.default));
                parts.try_fold(Bits::of(0), |bits, part| Some(bits.with(part?)))
            }
            None => definition.bare,
        };
        bits.ok_or(Fault(Problem::MaskNeeded, self.name))
    }

    fn apply(
        &self,
        event: Event,
        field: Field,
        value: u64,
        pmu: Option<Pmu>,
    ) -> core::result::Result<Event, Problem> {
        let with_select = |select| Ok(Event { select, ..event });
        let put = |bits: u64| with_select(event.select & !bits | value << bits.trailing_zeros());
        let is_raw = event.code == Code::Raw;
        let by_number = is_raw && self.name.is_empty();
        if let Some(bits) = field.modifier_bits().filter(|_| event.code != Code::Time) {
            return put(bits);
        }
        match field {
            Field::Kernel | Field::User => Ok(event),
            Field::Period => Ok(event.period(value)),
            Field::Counter if event.code != Code::Time => Ok(event),
            // Only the CPUs that are newer than any named here have a second byte of unit mask.
            Field::Umask if value > 0xFF && pmu.is_some_and(|pmu| pmu != Pmu::Architectural) => {
                Err(Problem::BadNumber { min: 0, max: 0xFF })
            }
            Field::Umask if is_raw => {
                with_select(event.select & !select::UMASK | select::unit_mask(value))
            }
            Field::Code if by_number && value > 0xFF && pmu.is_some_and(|pmu| !pmu.is_amd()) => {
                Err(Problem::BadNumber { min: 0, max: 0xFF })
            }
            Field::Code if by_number => {
                with_select(event.select | value & select::CODE | (value >> 8) << 32)
            }
            Field::Config if by_number && self.get(Field::Code).is_some() => Err(Problem::Conflict),
            Field::Config if by_number => with_select(event.select | value & !select::CONTROL),
            Field::Offcore | Field::Latency | Field::Frontend if is_raw => {
                let msr = auxiliary_msr(&event, field, pmu).ok_or(Problem::Inapplicable)?;
                if matches!(pmu, Some(Pmu::Nehalem | Pmu::Westmere)) && value > 0xFFFF {
                    return Err(Problem::BadNumber {
                        min: 1,
                        max: 0xFFFF,
                    });
                }
                Ok(event.extra(msr, value))
            }
            _ => Err(Problem::Inapplicable),
        }
    }

    /// Naming one ring leaves out the other. Switching one off leaves the other on.
    fn rings(&self) -> Result<'a, (bool, bool)> {
        let [kernel, user] = [Field::Kernel, Field::User].map(|ring| self.get(ring));
        match (kernel, user) {
            (None, None) => Ok((true, true)),
            (Some((on, _)), None) => Ok((on == 1, on == 0)),
            (None, Some((on, _))) => Ok((on == 0, on == 1)),
            (Some((0, _)), Some((0, text))) => Err(Fault(Problem::NoRing, text)),
            (Some((kernel, _)), Some((user, _))) => Ok((kernel == 1, user == 1)),
        }
    }

    fn check(&self, event: &Event, pmu: Pmu) -> Result<'a> {
        let by_number = self.get(Field::Code).or(self.get(Field::Config));
        let name = by_number.map_or(self.name, |(_, text)| text);
        let select = event.select_on(pmu).ok_or(Fault(Problem::NotOnPmu, name))?;
        let reserved = select & !pmu.select_bits();
        if reserved != 0 {
            let any_thread = self
                .get(Field::AnyThread)
                .filter(|_| reserved == select::ANY_THREAD);
            return Err(Fault(
                Problem::ReservedBits(reserved),
                any_thread.map_or(name, |(_, text)| text),
            ));
        }
        match (event.counters_on(pmu), self.get(Field::Counter)) {
            (0, _) => Err(Fault(Problem::NoCounter, name)),
            (usable, Some((bit, text))) if usable >> bit & 1 == 0 => {
                Err(Fault(Problem::WrongCounter(usable), text))
            }
            _ => Ok(()),
        }
    }
}

/// The MSR that `field` goes to for this event, if the event has one.
fn auxiliary_msr(event: &Event, field: Field, pmu: Option<Pmu>) -> Option<u32> {
    use Pmu::{Atom, Core2, Nehalem, Yonah};
    if pmu.is_some_and(|pmu| pmu.is_p6() || pmu.is_amd() || matches!(pmu, Yonah | Core2 | Atom)) {
        return None;
    }
    match (field, event.extra.map(|(msr, _)| msr), event.select as u16) {
        (Field::Offcore, Some(msr @ (OFFCORE_0 | OFFCORE_1)), _)
        | (Field::Latency, Some(msr @ LOAD_LATENCY), _)
        | (Field::Frontend, Some(msr @ FRONTEND), _) => Some(msr),
        (Field::Offcore, None, 0x01B7 | 0x012A) => Some(OFFCORE_0),
        (Field::Offcore, None, 0x01BB | 0x02B7 | 0x012B) if pmu != Some(Nehalem) => Some(OFFCORE_1),
        (Field::Latency, None, 0x100B | 0x01CD) => Some(LOAD_LATENCY),
        (Field::Frontend, None, 0x01C6) => Some(FRONTEND),
        _ => None,
    }
}
