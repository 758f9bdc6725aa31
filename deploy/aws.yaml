# What cluster.yaml needs in an AWS account. It passes cfn-lint, and has never been deployed.
AWSTemplateFormatVersion: "2010-09-09"
Description: The bucket and the roles of an adaptmt cluster.

Resources:
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BucketName: !Sub adaptmt-${AWS::AccountId}
      LifecycleConfiguration:
        Rules: # A worker that is killed during an upload leaves parts that S3 charges for.
          - {Status: Enabled, AbortIncompleteMultipartUpload: {DaysAfterInitiation: 1}}

  BucketAccess:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [s3:ListBucket, s3:GetBucketLocation]
            Resource: !GetAtt Bucket.Arn
          - Effect: Allow
            Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
            Resource: !Sub ${Bucket.Arn}/*

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: sts:AssumeRole, Principal: {Service: ec2.amazonaws.com}}
      ManagedPolicyArns: [!Ref BucketAccess]

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: sts:AssumeRole, Principal: {Service: ec2.amazonaws.com}}
      ManagedPolicyArns:
        - !Ref BucketAccess
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonEC2FullAccess
      Policies:
        - PolicyName: LaunchWorkers
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - {Effect: Allow, Action: iam:PassRole, Resource: !GetAtt WorkerRole.Arn}
              - Effect: Allow # to look up the image
                Action: ssm:GetParameters
                Resource: !Sub arn:${AWS::Partition}:ssm:*::parameter/aws/service/deeplearning/*

  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: adaptmt-worker, Roles: [!Ref WorkerRole]}

  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: adaptmt-head, Roles: [!Ref HeadRole]}
