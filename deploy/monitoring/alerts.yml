groups:
  - name: clickprior
    rules:
      - alert: ClickpriorDown
        expr: up{job="clickprior"} == 0
        for: 1m
        annotations: { summary: "A replica does not answer." }
      - alert: ClickpriorDegraded
        expr: sum(rate(clickprior_degraded_requests_total[5m])) / sum(rate(clickprior_requests_total{route="/score"}[5m])) > 0.01
        for: 2m
        annotations: { summary: "Over 1% of scores are made without the store. Check Redis." }
      - alert: ClickpriorFailing
        expr: sum(increase(clickprior_requests_total{status="500"}[10m])) > 0
        annotations: { summary: "Requests fail with a 500. The log has each one's traceback." }
      - alert: ClickpriorStoreMayEvict
        expr: clickprior_store_may_evict > 0
        annotations: { summary: "Redis drops counts when it is full. Set its maxmemory-policy to noeviction." }
      - alert: ClickpriorStoreBehind
        expr: clickprior_store_behind > 0
        for: 2m
        annotations: { summary: "The store is empty or behind the history, so scores are degraded. Run backfill." }
      - alert: ClickpriorTailNotFolded
        expr: max(clickprior_tail_age_seconds) > 6 * 3600
        for: 10m
        annotations: { summary: "Events have waited six hours to join the history. Check that backfill runs." }
      - alert: ClickpriorShedding
        expr: sum(rate(clickprior_shed_requests_total[5m])) > 0
        for: 5m
        annotations: { summary: "Requests are refused for lack of capacity. Add workers or replicas." }
      - alert: ClickpriorSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(clickprior_latency_seconds_bucket{stage="/score"}[5m]))) > 0.02
        for: 10m
        annotations: { summary: "The p99 of /score is over 20 ms." }
      - alert: ClickpriorEventsRefused
        expr: sum(rate(clickprior_requests_total{route="/events", status!="200"}[5m])) > 0
        for: 5m
        annotations: { summary: "Events are refused. Check Redis, the disk and the sender." }
      - alert: ClickpriorMiscalibrated
        expr: abs(ln(max by (version) (clickprior_live_recent_calibration))) > 0.18 and max by (version) (delta(clickprior_live_predicted_clicks[1h])) > 200
        for: 30m
        annotations: { summary: "Predicted and observed clicks are over 20% apart. Retrain, or check the click stream." }
      - alert: ClickpriorClicksStalled
        expr: max(delta(clickprior_live_clicks[30m])) == 0 and max(delta(clickprior_live_predicted_clicks[30m])) > 20
        annotations: { summary: "Impressions arrive, but clicks do not." }
      - alert: ClickpriorFieldMissing
        expr: sum by (field) (rate(clickprior_missing_fields_total[15m])) / sum by (field) (rate(clickprior_sampled_fields_total[15m])) - max by (field) (clickprior_training_missing_share) > 0.2 and sum by (field) (increase(clickprior_sampled_fields_total[15m])) > 50
        for: 15m
        annotations: { summary: "{{ $labels.field }} is missing far more often than in training. Check the sender, or run backfill." }
      - alert: ClickpriorVersionRefused
        expr: clickprior_refused_versions > 0
        for: 2m
        annotations: { summary: "A replica cannot use a version that was promoted. GET /model says why." }
      - alert: ClickpriorPromotionHeld
        expr: max(clickprior_promotion_held) > 0
        for: 15m
        annotations: { summary: "A rollback holds automatic promotion, so the live version ages. Fix the cause, then run models resume." }
