# The pod sandbox and every workload on the real kubelet.
FROM scratch
COPY busybox /busybox
ENTRYPOINT ["/busybox", "sleep", "1000000"]
