//! A DynamoDB table on the stack, named after its lake, whose key is the number `id`.

use serde_json::{Value, json};

use super::records::image;
use super::{Lake, stack};

pub struct Source {
    pub name: String,
}

pub fn call(action: &str, request: &Value) -> Value {
    stack::aws("dynamodb", &format!("DynamoDB_20120810.{action}"), request)
}

impl Source {
    pub fn new(lake: &Lake) -> Self {
        Self::with_stream(lake, Some("NEW_AND_OLD_IMAGES"))
    }

    pub fn with_stream(lake: &Lake, view_type: Option<&str>) -> Self {
        let mut table = json!({
            "TableName": lake.id,
            "KeySchema": [{ "AttributeName": "id", "KeyType": "HASH" }],
            "AttributeDefinitions": [{ "AttributeName": "id", "AttributeType": "N" }],
            "BillingMode": "PAY_PER_REQUEST",
        });
        if let Some(view_type) = view_type {
            table["StreamSpecification"] =
                json!({ "StreamEnabled": true, "StreamViewType": view_type });
        }
        call("CreateTable", &table);
        Self { name: lake.id.clone() }
    }

    /// Takes plain JSON, as `records::image` does.
    pub fn put(&self, item: Value) {
        call("PutItem", &json!({ "TableName": self.name, "Item": image(&item) }));
    }

    pub fn delete(&self, id: u64) {
        call("DeleteItem", &json!({ "TableName": self.name, "Key": image(&json!({ "id": id })) }));
    }

    pub fn stream_arn(&self) -> String {
        let table = call("DescribeTable", &json!({ "TableName": self.name }));
        table["Table"]["LatestStreamArn"].as_str().unwrap().to_owned()
    }

    /// The id of the first shard listed, and its first sequence number.
    pub fn first_shard(&self) -> (String, u128) {
        let request = json!({ "StreamArn": self.stream_arn() });
        let stream = stack::aws("dynamodb", "DynamoDBStreams_20120810.DescribeStream", &request);
        let shard = &stream["StreamDescription"]["Shards"][0];
        let first = shard["SequenceNumberRange"]["StartingSequenceNumber"].as_str().unwrap();
        (shard["ShardId"].as_str().unwrap().to_owned(), first.parse().unwrap())
    }
}
