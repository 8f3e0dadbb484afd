<View>
  <Labels name="label" toName="image">
    $labels
  </Labels>
  <Image name="image" value="$$image" zoom="true" zoomControl="true"/>
  <KeyPoint name="point" toName="image" smart="true" smartOnly="true"/>
  <Rectangle name="box" toName="image" smart="false"/>
</View>
