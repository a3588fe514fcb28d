//! A collection of objects in the API server, and the pager that lists it.

use kube::api::{ApiResource, GroupVersionKind, ListParams, ObjectList};
use kube::core::Request;
use kube::{Client, Resource};

use super::raw::Raw;
use crate::client::{Exceeded, Limits};
use crate::failure::status_code;

/// Pages of pods are then about two megabytes.
const LIST_PAGE: u32 = 250;
/// A page that is larger than this is asked for again with fewer objects. One object has at most about 3 MiB.
const PAGE_BYTES: usize = 8 << 20;

/// What to list or watch.
#[derive(Clone, Debug)]
pub struct Source {
    pub resource: ApiResource,
    /// `None` for all namespaces, and for kinds that have none.
    pub namespace: Option<String>,
    pub fields: Option<String>,
    /// Whether a cluster without this kind counts as having no such objects.
    pub optional: bool,
}

impl Source {
    /// A kind, given as in [`podfit_world::Kind::names`].
    pub fn new((kind, api_version, plural): (&str, &str, &str), namespace: Option<&str>) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural);
        Self { resource, namespace: namespace.map(Into::into), fields: None, optional: false }
    }

    /// A kind that has a type of its own.
    pub fn of<K: kube::Resource<DynamicType = ()>>(namespace: Option<&str>) -> Self {
        Self::new((&K::kind(&()), &K::api_version(&()), &K::plural(&())), namespace)
    }

    /// Lists once, a page at a time. A client from [`crate::client::new`] repeats a page that gets a 429.
    pub async fn list(&self, client: &Client, each: impl FnMut(&Raw)) -> kube::Result<()> {
        match self.list_pages(client, LIST_PAGE, each).await {
            Err(error) if self.is_absent(&error) => Ok(()),
            listed => listed.map(drop),
        }
    }

    /// Returns the resource version from which a watch goes on.
    pub(super) async fn list_pages(
        &self,
        client: &Client,
        mut page_size: u32,
        mut each: impl FnMut(&Raw),
    ) -> kube::Result<String> {
        let mut params = ListParams { field_selector: self.fields.clone(), ..ListParams::default() };
        loop {
            params.limit = Some(page_size);
            let mut request = self.request().list(&params).map_err(kube::Error::BuildRequest)?;
            if page_size > 1 {
                request = Limits { bytes: PAGE_BYTES, ..Limits::DEFAULT }.on(request);
            }
            let page = match client.request::<ObjectList<Raw>>(request).await {
                Err(error) if page_size > 1 && Exceeded::in_error(&error) == Some(Exceeded::Size(PAGE_BYTES)) => {
                    page_size = page_size.div_ceil(4);
                    continue;
                }
                page => page?,
            };
            page.items.iter().for_each(&mut each);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(page.metadata.resource_version.unwrap_or_default());
            }
        }
    }

    /// Whether the error only says that an optional kind is not installed.
    pub(super) fn is_absent(&self, error: &kube::Error) -> bool {
        self.optional && status_code(error) == Some(404)
    }

    pub(super) fn request(&self) -> Request {
        Request::new(Raw::url_path(&self.resource, self.namespace.as_deref()))
    }
}
