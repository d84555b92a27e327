{{/* Checks of the policy and the server's options. A server that rejects its first policy is never ready. */}}

{{/* Takes {seen, name, path}. Fails if an earlier call with the same `seen` had that name. */}}
{{- define "usher.check.unique" -}}
  {{- if hasKey .seen .name -}}
    {{- fail (printf "%s: %q clashes with %s; rename one of them" .path .name (get .seen .name)) -}}
  {{- end -}}
  {{- $_ := set .seen .name .path -}}
{{- end -}}

{{- define "usher.seconds" -}}
  {{- $units := dict "s" 1 "m" 60 "h" 3600 "d" 86400 "w" 604800 -}}
  {{- $seconds := 0.0 -}}
  {{- range regexFindAll "[0-9.]+[a-z]" (lower . | nospace) -1 -}}
    {{- $seconds = get $units (trunc -1 .) | mulf (regexFind "[0-9.]+" .) | addf $seconds -}}
  {{- end -}}
  {{- $seconds -}}
{{- end -}}

{{/* Takes a path and a duration. */}}
{{- define "usher.check.duration" -}}
  {{- $seconds := include "usher.seconds" (last .) | float64 -}}
  {{- if or (le $seconds 0.0) (gt $seconds 2147483647.0) (gt (last . | trim | len) 64) -}}
    {{- fail (printf "%s: %q is out of range; write a time between one second and 68 years" (first .) (last .)) -}}
  {{- end -}}
{{- end -}}

{{/* Takes a path and a topology level. */}}
{{- define "usher.check.level" -}}
  {{- if gt (last . | len) 317 -}}
    {{- fail (printf "%s: has %d characters; write at most 317" (first .) (last . | len)) -}}
  {{- end -}}
{{- end -}}

{{/* Takes a path and a list. The API server would refuse every pod that was given such a toleration. */}}
{{- define "usher.check.tolerations" -}}
  {{- range $index, $each := last . -}}
    {{- $path := printf "%s[%d]" (first $) $index -}}
    {{- $exists := eq ($each.operator | default "") "Exists" -}}
    {{- if and $exists $each.value -}}
      {{- fail (printf "%s.value: the operator Exists takes no value; remove it" $path) -}}
    {{- else if not (or $exists $each.key) -}}
      {{- fail (printf "%s.key: is missing; give one, or set the operator to Exists" $path) -}}
    {{- else if and (not (kindIs "invalid" $each.tolerationSeconds)) (ne ($each.effect | default "") "NoExecute") -}}
      {{- fail (printf "%s.tolerationSeconds: needs the effect NoExecute; set that, or remove it" $path) -}}
    {{- else if toJson $each.tolerationSeconds | regexMatch "[0-9]{20}|e" -}}
      {{- fail (printf "%s.tolerationSeconds: is too large; remove it to tolerate the taint for ever" $path) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{/* Every place in the policy that holds settings, by its path. */}}
{{- define "usher.settings" -}}
  {{- $policy := .Values.policy -}}
  {{- $places := dict "policy.defaults" ($policy.defaults | default dict) -}}
  {{- range $index, $rule := $policy.rules }}{{ $_ := set $places (printf "policy.rules[%d]" $index) $rule }}{{ end -}}
  {{- range $name, $entry := $policy.accelerators }}{{ $_ := set $places (print "policy.accelerators." $name) $entry }}{{ end -}}
  {{- toJson $places -}}
{{- end -}}

{{- define "usher.check.policy" -}}
  {{- if not (kindIs "slice" .Values.policy.trustedUsers) -}}
    {{- fail "policy.trustedUsers: is empty; write [] to trust nobody, or leave it out" -}}
  {{- end -}}
  {{- $names := dict -}}
  {{- range $path, $settings := include "usher.settings" . | fromJson -}}
    {{- with $settings.maxRunTime }}{{ include "usher.check.duration" (list (print $path ".maxRunTime") .) }}{{ end -}}
    {{- with $settings.allowedRunTime }}{{ include "usher.check.duration" (list (print $path ".allowedRunTime") .) }}{{ end -}}
    {{- with $settings.topology }}{{ include "usher.check.level" (list (print $path ".topology") .) }}{{ end -}}
    {{- with $settings.name }}{{ include "usher.check.unique" (dict "seen" $names "name" . "path" (print $path ".name")) }}{{ end -}}
  {{- end -}}
{{- end -}}

{{/* Takes a path, a name that is no entry's own, and the entries. It must mean exactly one of them. */}}
{{- define "usher.check.spelling" -}}
  {{- $typed := index . 1 -}}
  {{- $found := list -}}
  {{- range $name, $entry := last . -}}
    {{- if include "usher.answersTo" (list $name $entry (include "usher.normalize" $typed)) }}{{ $found = append $found $name }}{{ end -}}
  {{- end -}}
  {{- if not $found -}}
    {{- fail (printf "%s: %q is not in policy.accelerators, which has %v; name an entry, or add one" (first .) $typed (last . | keys | sortAlpha)) -}}
  {{- else if gt (len $found) 1 -}}
    {{- fail (printf "%s: %q could be %s; name one of them" (first .) $typed (join " or " $found)) -}}
  {{- end -}}
{{- end -}}

{{/* Takes a path and a `node`. */}}
{{- define "usher.check.node" -}}
  {{- range $resource, $amount := last . -}}
    {{- if include "usher.quantity" $amount | regexMatch "[0-9]{31}|e[-+][0-9]{3}" -}}
      {{- fail (printf "%s.%s: %v is not a quantity; write one such as 8, 500m or 16Gi" (first $) $resource $amount) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{/* Takes a path, the value of a `pool`, and the entries whose pools it may name. */}}
{{- define "usher.check.pool" -}}
  {{- $known := list -}}
  {{- range last . }}{{ range .pools }}{{ $known = append $known .name }}{{ end }}{{ end -}}
  {{- $names := index . 1 -}}
  {{- range ternary (list $names) $names (kindIs "string" $names) -}}
    {{- if not (has . $known) -}}
      {{- fail (printf "%s: %q is not among the pools (%s); name one, or add it" (first $) . (uniq $known | sortAlpha | join ", " | default "none")) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- define "usher.check.accelerators" -}}
  {{- $accelerators := .Values.policy.accelerators | default dict -}}
  {{- $owners := dict -}}
  {{- range $name, $entry := $accelerators -}}
    {{- $path := print "policy.accelerators." $name -}}
    {{- range $index, $spelling := prepend ($entry.aliases | default list) $name -}}
      {{- $owner := get $owners (include "usher.normalize" $spelling) | default $name -}}
      {{- if ne $owner $name -}}
        {{- fail (printf "%s%s: %q already means %s; keep it for one of them" $path (ternary ".aliases" "" (gt $index 0)) $spelling $owner) -}}
      {{- end -}}
      {{- $_ := set $owners (include "usher.normalize" $spelling) $name -}}
    {{- end -}}
    {{- if and $entry.pools (not (kindIs "invalid" $entry.quota)) -}}
      {{- fail (printf "%s.quota: an accelerator with pools has its quota in each pool; move it there" $path) -}}
    {{- end -}}
    {{- include "usher.check.tolerations" (list (print $path ".tolerations") $entry.tolerations) -}}
    {{- include "usher.check.node" (list (print $path ".node") $entry.node) -}}
    {{- range $index, $pool := $entry.pools -}}
      {{- include "usher.check.node" (list (printf "%s.pools[%d].node" $path $index) $pool.node) -}}
    {{- end -}}
  {{- end -}}
  {{- range $path, $settings := include "usher.settings" . | fromJson -}}
    {{- if and (kindIs "string" $settings.accelerator) (not (hasKey $owners (include "usher.normalize" $settings.accelerator))) -}}
      {{- include "usher.check.spelling" (list (print $path ".accelerator") $settings.accelerator $accelerators) -}}
    {{- end -}}
    {{- with $settings.pool -}}
      {{- $entries := hasPrefix "policy.accelerators." $path | ternary (list $settings) (values $accelerators) -}}
      {{- include "usher.check.pool" (list (print $path ".pool") . $entries) -}}
    {{- end -}}
  {{- end -}}
  {{- range include "usher.localFlavors" . | fromJsonArray -}}
    {{- if hasKey . "total" }}{{ include "usher.check.count" (list (print .path ".quota") .total) }}{{ end -}}
  {{- end -}}
{{- end -}}

{{- define "usher.check.server" -}}
  {{- $webhook := .Values.webhook -}}
  {{- $certificates := .Values.certificates -}}
  {{- range $field, $duration := pick $certificates "lifetime" "caLifetime" -}}
    {{- include "usher.check.duration" (list (print "certificates." $field) $duration) -}}
    {{- if lt (include "usher.seconds" $duration | float64) 3.0 -}}
      {{- fail (printf "certificates.%s: %q leaves no time to renew; write 3s or more" $field $duration) -}}
    {{- end -}}
  {{- end -}}
  {{- if and (eq $certificates.source "secret") (not $certificates.secretName) -}}
    {{- fail "certificates.secretName: is missing; the source `secret` needs the name of your Secret" -}}
  {{- else if and (eq $certificates.source "self") $certificates.secretName -}}
    {{- fail "certificates.secretName: is for a Secret of your own; set certificates.source to `secret`, or remove it" -}}
  {{- else if and (ne $certificates.source "cert-manager") $certificates.issuerRef -}}
    {{- fail "certificates.issuerRef: is for cert-manager; set certificates.source to `cert-manager`, or remove it" -}}
  {{- else if and $webhook.clientNames (not $webhook.clientCA) -}}
    {{- fail "webhook.clientNames: needs webhook.clientCA, the CA that signs those certificates" -}}
  {{- else if and $webhook.clientCA (not (contains "-----BEGIN CERTIFICATE-----" $webhook.clientCA)) -}}
    {{- fail "webhook.clientCA: is not a certificate in PEM; pass the file with --set-file webhook.clientCA=ca.crt" -}}
  {{- else if eq (int $webhook.port) (int .Values.metrics.port) -}}
    {{- fail "metrics.port: is the same as webhook.port; change one of them" -}}
  {{- end -}}
{{- end -}}
