//! One resource of one container while it is being sized.

use podfit_api::{Amount, Resource, Resources};

use super::ranges::exceeds_ratio;

/// A request, and the rule by which its limit follows.
#[derive(Clone, Debug)]
pub(super) struct Slot {
    /// The container's place in the pod.
    pub index: usize,
    pub resource: Resource,
    pub request: Amount,
    pub limit: Option<Amount>,
    /// The template's request and limit, whose ratio is kept.
    pub original: Resources,
    /// The request stays within these whatever happens.
    pub least: Amount,
    pub most: Amount,
    /// The limit leaves the ratio to stay within these. They are equal for a limit that is not ours to change.
    pub limit_floor: Amount,
    pub limit_ceiling: Amount,
    /// `maxLimitRequestRatio`, in thousandths.
    pub max_ratio: Option<Amount>,
    /// What a pod's totals should not cut the request below: `minAllowed`.
    pub wished_least: Amount,
    /// What a node's size or a quota never cuts it below.
    pub kept: Amount,
    /// `least` and `limit_floor` as they were before any safety rule raised them.
    without_floors: Option<(Amount, Amount)>,
}

impl Slot {
    /// A slot with no bounds. It has a limit only if the template has one.
    pub fn new(index: usize, resource: Resource, original: Resources) -> Self {
        Self {
            index,
            resource,
            request: original.request(resource),
            limit: original.limit(resource),
            original,
            least: resource.grain(),
            most: Amount::MAX,
            limit_floor: Amount::ZERO,
            limit_ceiling: Amount::MAX,
            max_ratio: None,
            wished_least: Amount::ZERO,
            kept: original.request(resource),
            without_floors: None,
        }
    }

    /// The limit that keeps the template's ratio at this request.
    pub fn limit_for(&self, request: Amount) -> Amount {
        match self.ratio() {
            Some((old_request, _)) if old_request == request => self.original.limit(self.resource).unwrap_or(request),
            Some((old_request, old_limit)) => {
                self.resource.floor(request.scale(old_limit.milli(), old_request.milli()))
            }
            None => request,
        }
    }

    /// The largest request whose proportional limit is at most this.
    pub fn request_for(&self, limit: Amount) -> Amount {
        self.ratio()
            .map_or(limit, |(request, old_limit)| self.resource.floor(limit.scale(request.milli(), old_limit.milli())))
    }

    /// Moves the request as near as its bounds allow, and the limit with it.
    pub fn set(&mut self, request: Amount) {
        let least_by_ratio = self.max_ratio.map(|ratio| self.least_request_under(self.limit_floor, ratio));
        self.request = request.max(self.least).max(least_by_ratio.unwrap_or_default()).min(self.most);
        if self.limit.is_none() {
            return;
        }
        self.request = self.request.min(self.limit_ceiling);
        let mut limit = self.limit_for(self.request);
        if let Some(ratio) = self.max_ratio.filter(|ratio| exceeds_ratio(self.request, limit, *ratio)) {
            limit = self.resource.floor(self.request.scale(ratio.milli(), 1000));
            if exceeds_ratio(self.request, limit, ratio) {
                limit = limit - self.resource.grain();
            }
        }
        self.limit = Some(limit.max(self.limit_floor).min(self.limit_ceiling).max(self.request));
    }

    /// The slot as it would be at this request.
    pub fn at(&self, request: Amount) -> Self {
        let mut moved = self.clone();
        moved.set(request);
        moved
    }

    /// Keeps the limit at or above `floor`, as far as its ceiling allows. Returns whether that raised it.
    pub fn hold_limit(&mut self, floor: Amount) -> bool {
        let before = self.limit;
        if before.is_some() {
            self.without_floors.get_or_insert((self.least, self.limit_floor));
            self.limit_floor = self.limit_floor.max(floor.min(self.limit_ceiling));
            self.set(self.request);
        }
        self.limit > before
    }

    /// Keeps the request at or above `floor`, as far as its bounds allow. Returns whether that raised it.
    pub fn hold_request(&mut self, floor: Amount) -> bool {
        let before = self.request;
        self.without_floors.get_or_insert((self.least, self.limit_floor));
        self.least = self.least.max(floor.min(self.most).min(self.limit_ceiling));
        self.set(self.request);
        self.request > before
    }

    pub fn drop_floors(&mut self) {
        if let Some((least, limit_floor)) = self.without_floors.take() {
            self.least = least;
            self.limit_floor = limit_floor;
            self.set(self.request);
        }
    }

    pub fn write(&self, resources: &mut [Resources]) {
        resources[self.index].requests[self.resource] = Some(self.request);
        resources[self.index].limits[self.resource] = self.limit;
    }

    /// The template's request and limit, if the limit is the larger and so there is a ratio other than one.
    fn ratio(&self) -> Option<(Amount, Amount)> {
        let (request, limit) = (self.original.request(self.resource), self.original.limit(self.resource)?);
        (Amount::ZERO < request && request < limit).then_some((request, limit))
    }

    fn least_request_under(&self, limit: Amount, ratio: Amount) -> Amount {
        let request = self.resource.ceil(limit.scale_up(1000, ratio.milli().max(1000)));
        if exceeds_ratio(request, limit, ratio) { request + self.resource.grain() } else { request }
    }
}
