//! One tenant's objects do not delay another's.
