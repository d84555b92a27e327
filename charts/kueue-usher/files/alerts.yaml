# Prometheus rules. The chart puts the names of its Services in place of the jobs'.
groups:
  - name: kueue-usher
    rules:
      - alert: KueueUsherDown
        expr: absent(usher_ready{job="kueue-usher"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No kueue-usher replica is ready.
          description: New work in the opted-in namespaces is refused, or runs unqueued if failurePolicy is Ignore. Read the pods' logs.
      - alert: KueueUsherUnreachable
        expr: min(usher_reachable{job="kueue-usher"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The API server's calls do not get through to kueue-usher.
          description: New work is refused, or runs unqueued if failurePolicy is Ignore. The pods' logs have the API server's error.
      - alert: KueueUsherOpenToAnyPod
        expr: min(usher_path_secret{job="kueue-usher"}) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: kueue-usher's path is not secret, so any pod can send it a review.
          description: After an upgrade from 0.2.0, run `helm upgrade` again. Otherwise remove the path from the webhook configuration.
      - alert: KueueUsherReviewErrors
        # The first error makes a new series, which has no increase.
        expr: |-
          sum(increase(usher_reviews_total{job="kueue-usher", outcome="error"}[10m]) > 0
            or (usher_reviews_total{job="kueue-usher", outcome="error"}
              unless usher_reviews_total{job="kueue-usher", outcome="error"} offset 10m)) > 0
        labels: {severity: warning}
        annotations:
          summary: kueue-usher failed to decide on some workloads.
          description: Each was handled as failurePolicy says. The log has the errors.
      - alert: KueueUsherSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(usher_review_duration_seconds_bucket{job="kueue-usher"}[5m]))) > 2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One review in a hundred takes over two seconds.
          description: Look for a slow API server or a replica that is short of CPU.
      - alert: KueueUsherLookupsFailing
        expr: sum(rate(usher_lookups_total{job="kueue-usher", outcome="failed"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: kueue-usher's reads from the API server keep failing.
          description: SkyPilot launches cannot be sized without them. The log has the API server's answers.
      - alert: KueueUsherPolicyInvalid
        expr: min(usher_policy_valid{job="kueue-usher"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: kueue-usher's policy is invalid or missing.
          description: The last good one is in force, and no edit applies until it is mended. Run `kueue-usher doctor`.
      - alert: KueueUsherKueueMissing
        expr: min(usher_kueue_installed{job="kueue-usher"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The cluster does not serve Kueue's API.
          description: Nothing is queued until Kueue is installed.
      - alert: KueueUsherCacheStale
        expr: max by (cache) (usher_cache_age_seconds{job="kueue-usher"}) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: kueue-usher has had no news of {{ $labels.cache }} for ten minutes.
          description: It decides from old facts. Check its permissions and its way to the API server.
      - alert: KueueUsherCertificateUntrusted
        expr: min(usher_certificate_trusted{job="kueue-usher"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The API server does not trust kueue-usher's certificate.
          description: Its calls to the webhook fail. Run `kueue-usher doctor`.
      - alert: KueueUsherCertificateExpiring
        expr: min(usher_certificate_expiry_timestamp_seconds{job="kueue-usher"} > 0) - time() < 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: kueue-usher's certificate expires within a week.
          description: It should have been renewed by now. Run `kueue-usher doctor`.
      - alert: KueueUsherLocalQueuesBlocked
        expr: max(usher_local_queues_blocked{job="kueue-usher"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Some LocalQueues cannot be brought in line with the policy.
          description: A queue is not replaced while it is stopped, or holds work that cannot follow it. Each has a QueueBusy Event.
      # The chart leaves out the rest if the controller is off.
      - alert: KueueUsherControllerDown
        expr: absent(usher_controller_ready{job="kueue-usher-controller"} == 1)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: kueue-usher's controller is not ready.
          description: Submissions are not affected, but nobody is told why a run waits or hangs. Read the pod's log.
      - alert: KueueUsherControllerStale
        expr: max by (cache) (usher_cache_age_seconds{job="kueue-usher-controller"}) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: kueue-usher's controller has had no news of {{ $labels.cache }} for ten minutes.
          description: Its Events and figures are out of date. Check its permissions and its way to the API server.
      - alert: KueueUsherSurveysFailing
        expr: sum(increase(usher_surveys_total{job="kueue-usher-controller", outcome="error"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: kueue-usher's controller failed to work out why runs wait.
          description: Its Events and figures may be out of date. The log has the errors.
      - alert: KueueUsherRunsNeverStart
        expr: max(usher_stuck_runs{job="kueue-usher-controller", reason="NeverStarts"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Some runs can never start.
          description: Run `kueue-usher doctor` to list them, each with its cause.
      - alert: KueueUsherQuotaHeldIdle
        expr: max(usher_stuck_runs{job="kueue-usher-controller", reason=~"NoRunningPods|SomePodsDown"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Some runs hold quota for pods that do not run.
          description: Others wait for that quota. Run `kueue-usher doctor` to list them.
      - alert: KueueUsherDevicesLeftOver
        expr: max(usher_leftover_devices{job="kueue-usher-controller"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Orphaned pods, or pods that do not stop, hold devices that Kueue counts as free.
          description: Runs that it admits may find no room. Run `kueue-usher top` to see whose they are.
      - alert: KueueUsherRunsNotAdmitted
        expr: max(usher_stuck_runs{job="kueue-usher-controller", reason="NotAdmitted"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: There is quota for some waiting runs, and Kueue does not admit them.
          description: Kueue may be down, or have overlooked them. Run `kueue-usher doctor` to list them.
      - alert: KueueUsherRunsWithoutWorkload
        expr: max(usher_stuck_runs{job="kueue-usher-controller", reason="NoWorkload"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Some gated pods or suspended Jobs have no Workload, so they are in no queue.
          description: A group may lack pods, or Kueue may be down. Run `kueue-usher doctor` to list them.
