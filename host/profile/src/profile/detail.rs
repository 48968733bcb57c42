//! What an event's samples hold beyond their call chains.

use std::num::NonZeroU32;

use barepmc_wire::{Detail, Source};

use super::{Branch, BranchesId, Bucket, EventProfile, Holder, Profile, SiteKind, Touch};

/// The detail of one [`Bucket`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct SampleDetail {
    pub touch: Option<Touch>,
    pub branches: Option<BranchesId>,
}

/// One more than a place in [`EventProfile::details`], which lets it fit a bucket's padding.
pub(crate) type DetailId = NonZeroU32;

/// An event's samples, by how near each lies to the instruction that caused it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Precision {
    /// On that instruction.
    pub exact: u64,
    /// On the one that ran next.
    pub next: u64,
    /// Wherever the interrupt arrived.
    pub skidded: u64,
}

impl Precision {
    /// `exact`, `next` or `skidded` if that holds for all the samples, and otherwise `mixed`.
    pub fn name(self) -> &'static str {
        match (self.exact, self.next, self.skidded) {
            (0, 0, _) => "skidded",
            (_, 0, 0) => "exact",
            (0, _, 0) => "next",
            _ => "mixed",
        }
    }
}

impl EventProfile {
    pub(super) fn add_detail(&mut self, detail: SampleDetail) -> Option<DetailId> {
        if detail.touch.is_none() && detail.branches.is_none() {
            return None;
        }
        if detail.touch.is_some_and(|it| it.holder != Holder::Unknown) {
            self.found = self.found.with(Detail::DATA);
        }
        if detail.branches.is_some() {
            self.found = self.found.with(Detail::BRANCHES);
        }
        self.details.push(detail);
        DetailId::new(self.details.len() as u32)
    }

    fn detail(&self, bucket: &Bucket) -> Option<&SampleDetail> {
        self.details.get(bucket.detail?.get() as usize - 1)
    }

    /// The load or store of one of this event's buckets.
    pub(crate) fn touch(&self, bucket: &Bucket) -> Option<&Touch> {
        self.detail(bucket)?.touch.as_ref()
    }

    pub(crate) fn branches(&self, bucket: &Bucket) -> Option<BranchesId> {
        self.detail(bucket)?.branches
    }

    /// Whether any sample has the address of its data.
    pub fn has_data(&self) -> bool {
        self.found.has(Detail::DATA)
    }

    /// Whether any sample has its last branches.
    pub fn has_branches(&self) -> bool {
        self.found.has(Detail::BRANCHES)
    }

    /// Why no sample has the address of its data, and what to do about it.
    pub fn why_no_data(&self) -> [String; 2] {
        let name = &self.name;
        match self.config.mode.detail().has(Detail::DATA) {
            true => [
                format!("no sample of {name} here came from a load or a store"),
                "sample a memory event, as `barepmc record --data` does without -e".into(),
            ],
            false => [
                format!("{name} was recorded without data addresses"),
                "record them with `barepmc record --data`".into(),
            ],
        }
    }

    /// Why no sample has branches, and what to do about it.
    pub fn why_no_branches(&self) -> [String; 2] {
        let name = &self.name;
        match self.config.mode.detail().has(Detail::BRANCHES) {
            true => [
                format!("no sample of {name} here holds a branch but for those of its NMI"),
                "record for longer, and check that no debugger has turned the branch records off"
                    .into(),
            ],
            false => [
                format!("{name} was recorded without its last branches"),
                "record them with `barepmc record --branches`".into(),
            ],
        }
    }
}

impl Profile {
    /// Whether any sample has the address of its data.
    pub fn has_data(&self) -> bool {
        self.events.iter().any(EventProfile::has_data)
    }

    /// Whether any sample has its last branches.
    pub fn has_branches(&self) -> bool {
        self.events.iter().any(EventProfile::has_branches)
    }

    /// The last branches of one of `event`'s buckets, from the newest.
    pub(crate) fn branches_of<'a>(
        &'a self,
        event: &EventProfile,
        bucket: &Bucket,
    ) -> impl ExactSizeIterator<Item = &'a Branch> + use<'a> {
        let list = event.branches(bucket);
        list.map_or(&[][..], |it| &self.catalog[it]).iter()
    }

    /// Whether a bucket lies on the very instruction that caused its event.
    pub(crate) fn is_exact(&self, bucket: &Bucket) -> bool {
        match self.catalog.leaf(bucket.stack).kind {
            SiteKind::Cause => true,
            SiteKind::AfterCause => false,
            _ => self.source == Some(Source::EmulatedOutside),
        }
    }

    /// How near the samples of `event` lie to their causes.
    pub fn precision(&self, event: &EventProfile) -> Precision {
        let mut precision = Precision::default();
        for bucket in &event.buckets {
            *match self.catalog.leaf(bucket.stack).kind {
                SiteKind::AfterCause => &mut precision.next,
                _ if self.is_exact(bucket) => &mut precision.exact,
                _ => &mut precision.skidded,
            } += bucket.weight;
        }
        precision
    }
}
