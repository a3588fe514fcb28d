//! Emulators, which check signatures as the clouds do.

use super::*;

#[test]
fn sqs_and_cloudwatch_are_read_with_a_valid_signature() {
    let (port, mut command) = (free_port(), Command::new(tool("moto_server")));
    command.env_clear().env("AWS_EC2_METADATA_DISABLED", "true").args(["-H", "127.0.0.1", "-p", &port.to_string()]);
    let _server = start_server(&mut command, port);
    let endpoint = format!("http://127.0.0.1:{port}");
    let printed = run(&mut python(&format!(
        r#"
import boto3, datetime, urllib.request as http
aws = lambda name: boto3.client(name, 'eu-west-1', endpoint_url='{endpoint}', aws_access_key_id='x', aws_secret_access_key='x')
sqs, iam = aws('sqs'), aws('iam')
url = sqs.create_queue(QueueName='encode')['QueueUrl']
for delay in [0] * 6 + [900] * 9: sqs.send_message(QueueUrl=url, MessageBody='x', DelaySeconds=delay)
sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=2, VisibilityTimeout=900)
earlier = datetime.datetime.now(datetime.UTC) - datetime.timedelta(minutes=3)
aws('cloudwatch').put_metric_data(Namespace='Shop', MetricData=[dict(
    MetricName='Orders', Value=42, Timestamp=earlier, Dimensions=[dict(Name='Desk', Value='a')])])
iam.create_user(UserName='scaler')
iam.put_user_policy(UserName='scaler', PolicyName='all', PolicyDocument=
    '{{"Version": "2012-10-17", "Statement": [{{"Effect": "Allow", "Action": "*", "Resource": "*"}}]}}')
key = iam.create_access_key(UserName='scaler')['AccessKey']
http.urlopen(http.Request('{endpoint}/moto-api/reset-auth', b'0', {{'Content-Type': 'text/plain'}}))
print(url, key['AccessKeyId'], key['SecretAccessKey'])"#
    )));
    let [url, id, secret] = printed.split_whitespace().collect::<Vec<_>>()[..] else { panic!("{printed}") };
    let probe = |kind, metadata, secret| {
        let place = json!({"awsRegion": "eu-west-1", "awsEndpoint": endpoint});
        Probe::new(kind, merge(place, metadata), &[("awsAccessKeyID", id), ("awsSecretAccessKey", secret)])
    };
    for (rest, count) in
        [(json!({}), 6.0), (json!({"scaleOnInFlight": "false"}), 4.0), (json!({"scaleOnDelayed": "true"}), 15.0)]
    {
        assert_eq!(probe("aws-sqs-queue", merge(json!({"queueURL": url}), rest), secret).read(), Ok(count));
    }
    probe("aws-sqs-queue", json!({"queueURL": url}), "wrong").fails_with("403");
    let metric = json!({
        "namespace": "Shop", "metricName": "Orders", "dimensionName": "Desk", "dimensionValue": "a", "metricStatPeriod": "60",
        "metricCollectionTime": "600", "targetMetricValue": "1", "minMetricValue": "0",
    });
    assert_eq!(probe("aws-cloudwatch", metric, secret).read(), Ok(42.0));
}

#[test]
fn an_azure_queue_is_read_with_a_valid_signature() {
    let (port, mut command) = (free_port(), Command::new(tool("azurite-queue")));
    command.env("AZURITE_ACCOUNTS", "shop:a2V5").current_dir(scratch_dir("azurite"));
    command.args(["--queueHost", "127.0.0.1", "--queuePort", &port.to_string()]);
    let _server =
        start_server(command.args(["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck"]), port);
    let connection = |key| {
        format!(
            "DefaultEndpointsProtocol=http;AccountName=shop;AccountKey={key};QueueEndpoint=http://127.0.0.1:{port}/shop"
        )
    };
    run(&mut python(&format!(
        "from azure.storage.queue import QueueClient\nqueue = QueueClient.from_connection_string('{}', 'mail')\n\
         queue.create_queue()\nfor _ in range(5): queue.send_message('x')\nqueue.receive_message(visibility_timeout=900)",
        connection("a2V5")
    )));
    let probe = |key, metadata| Probe::new("azure-queue", metadata, &[("connection", &connection(key))]);
    assert_eq!(probe("a2V5", json!({"queueName": "mail"})).read(), Ok(5.0));
    assert_eq!(probe("a2V5", json!({"queueName": "mail", "queueLengthStrategy": "visibleonly"})).read(), Ok(4.0));
    probe("b3RoZXI=", json!({"queueName": "mail"})).fails_with("403");
}
