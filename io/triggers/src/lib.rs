//! Triggers: the sources of load that ScaledObjects and ScaledJobs name. Nothing here knows of the Kubernetes API.
