apiVersion: v2
name: kueue-usher
description: An admission webhook that labels workloads for Kueue and refuses those that could never start
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.30.0-0"
keywords: [kueue, admission-webhook, batch, gpu]
